//! The smallest archive: it stores what the node sends as files in a folder.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fimbria_formats::dicom::uid;
use fimbria_net::dimse::{Acceptor, AcceptorSettings};
use fimbria_net::{Caller, Credentials, Denial, Failure, Handler, Offer, Sink, Status};
use tempfile::NamedTempFile;

use super::NODE_TITLE;

pub fn start(folder: &Path) -> io::Result<Acceptor> {
    let settings = AcceptorSettings::new((Ipv4Addr::LOCALHOST, 0).into());
    Acceptor::start(settings, Arc::new(Archive { folder: folder.into() }))
}

struct Archive {
    folder: PathBuf,
}

impl Handler for Archive {
    fn knows_address(&self, address: IpAddr) -> bool {
        address.is_loopback()
    }

    fn admit(&self, caller: &Caller) -> Result<(), Denial> {
        match &caller.credentials {
            Credentials::Dimse { calling_ae_title, .. } if calling_ae_title == NODE_TITLE => Ok(()),
            _ => Err(Denial::UnknownCaller),
        }
    }

    fn open(&self, _: &Caller, offer: &Offer) -> Result<Box<dyn Sink>, Failure> {
        if !uid::is_valid(&offer.sop_instance_uid) {
            return Err(Failure::new(Status::INVALID_SOP_INSTANCE, "not a UID"));
        }
        let file = NamedTempFile::new_in(&self.folder).map_err(out_of_resources)?;
        let path = self.folder.join(format!("{}.dcm", offer.sop_instance_uid));
        Ok(Box::new(Arrival { file, path }))
    }
}

struct Arrival {
    file: NamedTempFile,
    path: PathBuf,
}

impl Write for Arrival {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Sink for Arrival {
    fn commit(self: Box<Self>) -> Result<(), Failure> {
        self.file.persist(self.path).map(drop).map_err(|failed| out_of_resources(failed.error))
    }
}

fn out_of_resources(error: io::Error) -> Failure {
    Failure::new(Status::OUT_OF_RESOURCES, error.to_string())
}
