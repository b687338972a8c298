//! Brings a current result's outlines to the pixels of a finer level that came after it.
//!
//! The ledger notes the slide first, so a rewrite that fails or is cut off is done again.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use fimbria_formats::dicom::Sha256;
use fimbria_ledger::{LedgerError, Result, Tx};
use fimbria_lifecycle::{InstanceRecord, JobId, JobState, SlideId, pyramids};

use crate::ledger_handle::LedgerHandle;
use crate::stored::outlines::{Format, Mapping};

const NOTED: &str = "outlines_to_rescale";

/// A file of outlines, with the mapping that it should have undergone.
struct Outlines {
    job: JobId,
    folder: PathBuf,
    name: String,
    format: Format,
    mapping: Mapping,
}

pub fn note_if_coarse(tx: &Tx<'_>, slide: SlideId) -> Result<()> {
    let is_coarse = |it: &Outlines| {
        it.format.stated_mapping(&it.folder.join(&it.name)).is_ok_and(|stated| stated != it.mapping)
    };
    if outlines_of(tx, slide)?.iter().any(is_coarse) {
        let mut noted = noted(tx)?;
        noted.insert(slide);
        tx.set_memo(NOTED, &noted)?;
    }
    Ok(())
}

pub fn rescale_noted(ledger: &LedgerHandle) -> Result<()> {
    for slide in ledger.read(noted)? {
        ledger.write_quietly(|tx| {
            outlines_of(tx, slide)?.iter().try_for_each(|outlines| rescale(tx, outlines))?;
            let mut noted = noted(tx)?;
            noted.remove(&slide);
            tx.set_memo(NOTED, &noted)
        })?;
    }
    Ok(())
}

fn noted(tx: &Tx<'_>) -> Result<BTreeSet<SlideId>> {
    Ok(tx.memo(NOTED)?.unwrap_or_default())
}

/// Of each current result whose job lacked the finest level.
fn outlines_of(tx: &Tx<'_>, slide: SlideId) -> Result<Vec<Outlines>> {
    let Some(slide) = tx.load_slide(slide)? else { return Ok(Vec::new()) };
    let finest = |of: Vec<&InstanceRecord>| pyramids(of).first()?.levels().first().cloned();
    let mut all = Vec::new();
    for job in slide.facts().jobs.iter().filter(|job| job.state == JobState::Current) {
        let analysed = slide.instances().filter(|it| job.inputs.contains_key(&it.id));
        let levels = finest(analysed.collect()).zip(finest(slide.instances().collect()));
        let Some((old, new)) = levels.filter(|(old, new)| old.grid != new.grid) else { continue };
        all.extend(job.summary.iter().flat_map(|summary| &summary.files).filter_map(|file| {
            let (format, mapping) = (Format::of(file.kind)?, Mapping::between(&old, &new));
            let folder = tx.folder.results(job.uid_seed);
            Some(Outlines { job: job.id, folder, name: file.name.clone(), format, mapping })
        }));
    }
    Ok(all)
}

fn rescale(tx: &Tx<'_>, Outlines { job, folder, name, format, mapping }: &Outlines) -> Result<()> {
    let path = folder.join(name);
    let failed = |cause: io::Error| LedgerError::File { path: path.clone(), cause };
    if format.stated_mapping(&path).ok() != Some(*mapping) {
        // A new hash would hide the damage from a backup.
        if Sha256::of_file(&path)
            .ok()
            .zip(tx.checksum(*job, name)?)
            .is_none_or(|(found, kept)| found != kept)
        {
            tracing::error!(
                job = job.0,
                file = name,
                "cannot rescale the outlines: the file is damaged"
            );
            return Ok(());
        }
        format.rewrite(folder, name, *mapping).map_err(failed)?;
        tracing::info!(job = job.0, file = name, "outlines rescaled to a later level");
    }
    tx.save_checksum(*job, name, Sha256::of_file(&path).map_err(failed)?)
}
