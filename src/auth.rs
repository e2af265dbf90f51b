//! Users and their passwords.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use subtle::ConstantTimeEq;
use tokio::sync::{Mutex, Semaphore};

/// Checking a hash takes 19 MiB and a core, so a crowd of logins has to queue.
const CONCURRENT_HASHES: usize = 2;

/// One address can so try four passwords a second for a user, however many connections it opens.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
const REMEMBERED_FAILURES: usize = 16;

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
    accounts: HashMap<Arc<str>, Account>,
    /// Stands in for names that are no user's, so that those are slowed too.
    nobody: Account,
    hashing: Semaphore,
    hasher: RandomState,
}

#[derive(Default)]
struct Account {
    /// `None` if only a client certificate logs it in.
    password: Option<Password>,
    /// What a hash has been found to stand for. A crowd of logins then costs one hashing.
    verified: OnceLock<String>,
    /// The attempts from each address wait in a line, which a failure holds up.
    lines: std::sync::Mutex<HashMap<IpAddr, Weak<Mutex<()>>>>,
    /// Hashes of the last wrong passwords.
    rejected: std::sync::Mutex<VecDeque<u64>>,
}

/// What a client offers to show who it is.
pub struct Credentials<'a> {
    pub address: IpAddr,
    /// The common name of a verified client certificate.
    pub certificate: Option<&'a str>,
    pub login: &'a str,
    pub passcode: &'a str,
}

pub struct Denied;

impl Users {
    pub fn new(passwords: HashMap<Arc<str>, Option<Password>>) -> Self {
        let accounts =
            passwords.into_iter().map(|(name, password)| (name, Account { password, ..Account::default() }));
        Self {
            accounts: accounts.collect(),
            nobody: Account::default(),
            hashing: Semaphore::new(CONCURRENT_HASHES),
            hasher: RandomState::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    /// The user that a certificate stands for.
    pub fn certified(&self, certificate: Option<&str>) -> Option<Arc<str>> {
        self.accounts.get_key_value(certificate?).map(|(name, _)| name.clone())
    }

    /// The user's name. With no users, any login is accepted, as nobody's.
    pub async fn identify(&self, credentials: Credentials<'_>) -> Result<Option<Arc<str>>, Denied> {
        let certified = self.certified(credentials.certificate);
        if self.is_empty() || certified.is_some() {
            return Ok(certified);
        }
        let (name, account) = self.accounts.get_key_value(credentials.login).unzip();
        let account = account.unwrap_or(&self.nobody);
        let guess = self.hasher.hash_one(credentials.passcode);
        let turn = if account.has_rejected(guess) {
            None
        } else {
            Some(account.line(credentials.address).lock_owned().await)
        };
        // Clients that repeat an old password learn nothing, and must not hold up those that have the new one.
        let turn = turn.filter(|_| !account.has_rejected(guess));
        if turn.is_some() {
            if self.verify(account, credentials.passcode).await {
                return Ok(name.cloned());
            }
            account.reject(guess);
        }
        // A task of its own, or a client could cut the pause short by hanging up.
        let pause = tokio::spawn(async move {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            drop(turn);
        });
        _ = pause.await;
        Err(Denied)
    }

    async fn verify(&self, account: &Account, passcode: &str) -> bool {
        match (&account.password, account.verified.get()) {
            (Some(Password::Plain(password)), _) | (_, Some(password)) => {
                password.as_bytes().ct_eq(passcode.as_bytes()).into()
            }
            (Some(Password::Hashed(hash)), None) => {
                let _turn = self.hashing.acquire().await;
                if account.verified.get().is_none() {
                    let (hash, guess) = (hash.clone(), passcode.to_owned());
                    let verify = move || Argon2::default().verify_password(guess.as_bytes(), &*hash).is_ok();
                    if tokio::task::spawn_blocking(verify).await.unwrap_or(false) {
                        _ = account.verified.set(passcode.into());
                    }
                }
                account
                    .verified
                    .get()
                    .is_some_and(|password| password.as_bytes().ct_eq(passcode.as_bytes()).into())
            }
            (None, None) => false,
        }
    }
}

impl Account {
    fn has_rejected(&self, guess: u64) -> bool {
        self.rejected.lock().expect("nothing panics with the lock").contains(&guess)
    }

    fn reject(&self, guess: u64) {
        let mut rejected = self.rejected.lock().expect("nothing panics with the lock");
        rejected.truncate(REMEMBERED_FAILURES - 1);
        rejected.push_front(guess);
    }

    fn line(&self, address: IpAddr) -> Arc<Mutex<()>> {
        let mut lines = self.lines.lock().expect("nothing panics with the lock");
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| line.strong_count() > 0);
        }
        let slot = lines.entry(address).or_default();
        let line = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&line);
        line
    }
}
