//! Instances, their files in the spool, and the ways by which they came.

use fimbria_formats::dicom::Sha256;
use fimbria_formats::slide::{Header, Instance};
use rusqlite::Row;

use super::columns::{Json, row_id};
use super::{Ledger, Result, SlideId, Tx};

row_id!(InstanceId);

/// An instance as it arrived.
#[derive(Clone, Debug)]
pub struct Received {
    pub header: Header,
    pub file_sha256: Sha256,
    pub pixel_sha256: Sha256,
    pub size_bytes: i64,
}

#[derive(Clone, Debug)]
pub struct InstanceRecord {
    pub id: InstanceId,
    pub slide: SlideId,
    /// How often it has been corrected.
    pub revision: u32,
    pub spooled: bool,
    pub received: Received,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub source: String,
    pub called_ae_title: String,
}

impl InstanceRecord {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            slide: row.get("slide_id")?,
            revision: row.get("revision")?,
            spooled: row.get("spooled")?,
            received: Received {
                header: row.get::<_, Json<_>>("header")?.0,
                file_sha256: row.get("file_sha256")?,
                pixel_sha256: row.get("pixel_sha256")?,
                size_bytes: row.get("size_bytes")?,
            },
        })
    }

    pub fn header(&self) -> &Header {
        &self.received.header
    }
}

impl Tx<'_> {
    pub fn instance(&self, sop_instance_uid: &str) -> Result<Option<InstanceRecord>> {
        let sql = "SELECT * FROM instance WHERE sop_instance_uid = ?";
        self.row(sql, [sop_instance_uid], InstanceRecord::read)
    }

    /// In the order of their arrival.
    pub fn instances_of(&self, slide: SlideId) -> Result<Vec<InstanceRecord>> {
        self.rows(
            "SELECT * FROM instance WHERE slide_id = ? ORDER BY id",
            [slide],
            InstanceRecord::read,
        )
    }

    /// The record as the slide reader takes it.
    pub fn in_spool(&self, record: &InstanceRecord) -> Instance {
        let path = self.folder.spooled(record.received.file_sha256);
        Instance { path, header: record.header().clone() }
    }

    /// The slides that share a series, a frame of reference or a container with `header`.
    pub fn slides_near(&self, header: &Header) -> Result<Vec<SlideId>> {
        let sql = "SELECT slide_id FROM instance WHERE series_uid = ?1
                   UNION SELECT slide_id FROM instance
                   WHERE study_uid = ?2 AND frame_of_reference_uid = ?3
                   UNION SELECT slide_id FROM instance WHERE study_uid = ?2 AND container_id IS ?4";
        let Header { series_uid, study_uid, frame_of_reference_uid, container_id, .. } = header;
        self.rows(sql, (series_uid, study_uid, frame_of_reference_uid, container_id), |row| {
            row.get(0)
        })
    }

    /// Adds the instance, or replaces what is known under its UID. Its file must be in the spool.
    pub fn put_instance(&self, slide: SlideId, revision: u32, new: &Received) -> Result<()> {
        let sql = "INSERT INTO instance (slide_id, sop_instance_uid, study_uid, series_uid,
                       frame_of_reference_uid, revision, file_sha256, pixel_sha256, size_bytes,
                       spooled, received, header, container_id)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, 1, ?10, ?11, ?12)
                   ON CONFLICT DO UPDATE SET slide_id = ?1, study_uid = ?3, series_uid = ?4,
                       frame_of_reference_uid = ?5, revision = ?6, file_sha256 = ?7,
                       pixel_sha256 = ?8, size_bytes = ?9, spooled = 1, header = ?11,
                       container_id = ?12";
        let header = &new.header;
        let values = rusqlite::params![
            slide,
            header.sop_instance_uid,
            header.study_uid,
            header.series_uid,
            header.frame_of_reference_uid,
            revision,
            new.file_sha256,
            new.pixel_sha256,
            new.size_bytes,
            self.now,
            Json(header),
            header.container_id,
        ];
        self.run(sql, values).map(drop)
    }

    pub fn move_instance(&self, id: InstanceId, slide: SlideId) -> Result<()> {
        self.run("UPDATE instance SET slide_id = ? WHERE id = ?", (slide, id)).map(drop)
    }

    /// Returns whether the instance had not come this way before.
    pub fn add_origin(&self, sop_instance_uid: &str, origin: &Origin) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO origin
                   SELECT id, ?, ? FROM instance WHERE sop_instance_uid = ?";
        Ok(self.run(sql, (&origin.source, &origin.called_ae_title, sop_instance_uid))? > 0)
    }

    pub fn origins_of(&self, slide: SlideId) -> Result<Vec<Origin>> {
        let sql = "SELECT DISTINCT source, called_ae_title
                   FROM instance JOIN origin ON instance_id = id WHERE slide_id = ?";
        self.rows(sql, [slide], |row| {
            Ok(Origin { source: row.get(0)?, called_ae_title: row.get(1)? })
        })
    }

    /// The number of the slide's instances, and the bytes of those still in the spool.
    pub fn holdings(&self, slide: SlideId) -> Result<(i64, i64)> {
        let sql = "SELECT count(*), coalesce(sum(size_bytes * spooled), 0)
                   FROM instance WHERE slide_id = ?";
        Ok(self.row(sql, [slide], |row| row.try_into())?.unwrap_or_default())
    }

    /// Lets go of the slide's files. [`Ledger::release`] removes them once this is committed.
    pub fn unspool(&self, slide: SlideId) -> Result<()> {
        self.run("UPDATE instance SET spooled = 0 WHERE slide_id = ?", [slide]).map(drop)
    }

    pub(super) fn is_spooled(&self, file: Sha256) -> Result<bool> {
        self.exists("SELECT 1 FROM instance WHERE file_sha256 = ? AND spooled", [file])
    }
}

impl Ledger {
    /// Removes from the spool those of `files` that no instance names.
    pub fn release(&mut self, files: &[Sha256]) -> Result<()> {
        self.read(|tx| {
            for file in files {
                if !tx.is_spooled(*file)? {
                    tx.folder.remove_spooled(*file)?;
                }
            }
            Ok(())
        })
    }
}
