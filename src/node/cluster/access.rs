//! Certificates and secrets, from files or the environment, and from nowhere else.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use async_nats::ConnectOptions;
use fimbria_net::TlsError;
use object_store::aws::AwsCredential;

use crate::config;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("{}: {cause}", path.display())]
    Secret { path: PathBuf, cause: io::Error },
    #[error(
        "[cluster.broker] a login needs both user (or NATS_USER) and password_file (or NATS_PASSWORD)"
    )]
    HalfALogin,
    #[error(
        "[cluster.store] give access_key_id and secret_access_key_file, or set AWS_ACCESS_KEY_ID \
         and AWS_SECRET_ACCESS_KEY"
    )]
    NoAccessKey,
    #[error("[cluster.store] {0}")]
    Store(String),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

pub fn tls(stated: &config::ClientTls, folder: &Path) -> Result<rustls::ClientConfig, TlsError> {
    Ok(stated.load(folder)?.config().as_ref().clone())
}

/// A file that the configuration names goes before the environment.
pub fn broker_login(stated: &config::Broker, folder: &Path) -> Result<ConnectOptions, SetupError> {
    if let Some(file) = &stated.credentials_file {
        let path = folder.join(file);
        // The library's own error might quote the file.
        return ConnectOptions::with_credentials(&(read_secret(&path)? + "\n")).map_err(|_| {
            SetupError::Secret { path, cause: io::Error::other("it is not a NATS .creds file") }
        });
    }
    if let Some(file) = &stated.token_file {
        return Ok(ConnectOptions::with_token(read_secret(&folder.join(file))?));
    }
    let user = stated.user.clone().or_else(|| variable("NATS_USER"));
    match (user, secret(&stated.password_file, folder, "NATS_PASSWORD")?) {
        (Some(user), Some(password)) => Ok(ConnectOptions::with_user_and_password(user, password)),
        (None, None) => {
            Ok(variable("NATS_TOKEN").map_or_else(ConnectOptions::new, ConnectOptions::with_token))
        }
        _ => Err(SetupError::HalfALogin),
    }
}

/// Without a key the library would ask the cloud's metadata address for one.
pub fn access_key(stated: &config::Store, folder: &Path) -> Result<AwsCredential, SetupError> {
    let file = &stated.secret_access_key_file;
    let key_id = stated.access_key_id.clone().or_else(|| variable("AWS_ACCESS_KEY_ID"));
    let secret_key = secret(file, folder, "AWS_SECRET_ACCESS_KEY")?;
    let (key_id, secret_key) = key_id.zip(secret_key).ok_or(SetupError::NoAccessKey)?;
    let token = variable("AWS_SESSION_TOKEN").filter(|_| file.is_none());
    Ok(AwsCredential { key_id, secret_key, token })
}

fn secret(file: &Option<PathBuf>, folder: &Path, name: &str) -> Result<Option<String>, SetupError> {
    match file {
        Some(file) => read_secret(&folder.join(file)).map(Some),
        None => Ok(variable(name)),
    }
}

fn read_secret(path: &Path) -> Result<String, SetupError> {
    let read = fs::read_to_string(path).and_then(|text| {
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(io::Error::other("it is empty")),
            secret => Ok(secret.to_owned()),
        }
    });
    read.map_err(|cause| SetupError::Secret { path: path.into(), cause })
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
