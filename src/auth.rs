//! Users and their passwords.

use std::collections::HashMap;
use std::sync::Arc;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

/// Checking a hash takes 19 MiB and a core, so a crowd of logins has to queue.
const CONCURRENT_HASHES: usize = 2;

/// Not `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub enum Password {
    Plain(String),
    Hashed(Arc<PasswordHash>),
}

impl Password {
    pub fn from_hash(text: &str) -> Result<Self, &'static str> {
        let is_usable = |hash: &PasswordHash| {
            argon2::Algorithm::new(hash.algorithm.as_str()).is_ok()
                && argon2::Params::try_from(hash).is_ok()
                && hash.hash.is_some()
        };
        let hash = PasswordHash::new(text.trim()).ok().filter(is_usable);
        hash.map(|hash| Self::Hashed(Arc::new(hash))).ok_or("is not the output of `stompede hash-password`")
    }
}

pub fn hash_password(password: &str) -> Result<String, argon2::password_hash::Error> {
    Ok(Argon2::default().hash_password(password.as_bytes())?.to_string())
}

pub struct Users {
    passwords: HashMap<String, Password>,
    hashing: Semaphore,
}

impl Users {
    pub fn new(passwords: HashMap<String, Password>) -> Self {
        Self { passwords, hashing: Semaphore::new(CONCURRENT_HASHES) }
    }

    /// With no users, any login is accepted.
    pub async fn accepts(&self, login: &str, passcode: &str) -> bool {
        match self.passwords.get(login) {
            None => self.passwords.is_empty(),
            Some(Password::Plain(password)) => password.as_bytes().ct_eq(passcode.as_bytes()).into(),
            Some(Password::Hashed(hash)) => {
                let _turn = self.hashing.acquire().await;
                let (hash, passcode) = (hash.clone(), passcode.to_owned());
                let verify = move || Argon2::default().verify_password(passcode.as_bytes(), &*hash).is_ok();
                tokio::task::spawn_blocking(verify).await.unwrap_or(false)
            }
        }
    }
}
