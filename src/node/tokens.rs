//! Named tokens, with which people and programs log in to the console.

use fimbria_formats::dicom::Sha256;

use fimbria_ledger::{LedgerError, Scope, Tx};
use fimbria_lifecycle::{AuditEvent, AuditKind};

const MAX_NAME_CHARACTERS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("{0:?} is no name for a token: 1 to {MAX_NAME_CHARACTERS} characters, on one line")]
    Name(String),
    #[error("{0:?} has a token already. Revoke it first")]
    Taken(String),
    #[error("no token in force is named {0:?}. `fimbria tokens list` shows their names")]
    Unknown(String),
    #[error("the system gives no random numbers: {0}")]
    Random(getrandom::Error),
}

/// 256 random bits, which nobody can guess: so a plain hash is safe to store.
pub fn new_secret() -> Result<String, TokenError> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(TokenError::Random)?;
    Ok(format!("fimbria_{}", hex::encode(bytes)))
}

/// What stands for a secret in the ledger. White space that was copied with it does not count.
pub fn fingerprint(secret: &str) -> Sha256 {
    Sha256::of(secret.trim().as_bytes())
}

/// Returns the secret, which can't be had again.
pub fn make(tx: &Tx<'_>, name: &str, scope: Scope, user: &str) -> Result<String, TokenError> {
    let name = name.trim();
    if !(1..=MAX_NAME_CHARACTERS).contains(&name.chars().count()) || name.contains(char::is_control)
    {
        return Err(TokenError::Name(name.into()));
    }
    let secret = new_secret()?;
    if !tx.add_token(fingerprint(&secret), name, scope)? {
        return Err(TokenError::Taken(name.into()));
    }
    let detail = format!("For {name:?}, to open the {}.", scope.into_str());
    tx.audit(AuditEvent {
        user: Some(user.into()),
        ..AuditEvent::new(AuditKind::TokenMade, detail)
    })?;
    Ok(secret)
}

pub fn revoke(tx: &Tx<'_>, name: &str, user: &str) -> Result<(), TokenError> {
    let name = name.trim();
    if !tx.revoke_token(name)? {
        return Err(TokenError::Unknown(name.into()));
    }
    let event = AuditEvent::new(AuditKind::TokenRevoked, format!("That of {name:?}."));
    Ok(tx.audit(AuditEvent { user: Some(user.into()), ..event })?)
}
