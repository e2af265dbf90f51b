//! Wires the store, the engine and the listeners together, and takes them down again.

mod failover;
mod listeners;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, RwLock};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use self::listeners::Listeners;
use crate::auth::{Password, Users};
use crate::config::{self, Config, SharedStore};
use crate::data_dir::DataDir;
use crate::engine::{Engine, Handle};
use crate::model::{Counters, Recovered, Rules};
use crate::net::{self, Access, Connectors, Context};
use crate::store::{self, Database};
use crate::tls;
use crate::web::Role;

pub const GENERATED_USER: &str = "stompede";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "refusing to listen on {0} with no users, since anyone could then read every message. \
         Set STOMPEDE_USER and STOMPEDE_PASSWORD, add a [[user]] to the config file, or listen on 127.0.0.1"
    )]
    OpenToAll(SocketAddr),
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error("cannot use the data directory {}", .0.display())]
    DataDir(PathBuf, #[source] store::Error),
    #[error("cannot use the database {0}")]
    Database(String, #[source] store::Error),
    #[error("TLS cannot be turned on or off without a restart")]
    TlsToggled,
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Finds what would stop a start, short of opening the store or a port.
pub fn check(config: &Config) -> Result<(), Error> {
    config.tls.as_ref().map(config::Tls::acceptor).transpose()?;
    config.store.as_ref().map(SharedStore::server).transpose()?;
    config.check_remote_tls()?;
    check_exposure(config, config.addresses())
}

fn check_exposure(config: &Config, mut addresses: impl Iterator<Item = SocketAddr>) -> Result<(), Error> {
    let exposed = addresses.find(|address| !address.ip().to_canonical().is_loopback());
    exposed
        .filter(|_| config.passwords.is_empty() && !config.generate_password)
        .map_or(Ok(()), |address| Err(Error::OpenToAll(address)))
}

/// What lasts for as long as the process, through any number of turns as the active broker.
struct Server<'a> {
    config: Config,
    load: &'a dyn Fn() -> Result<Config, config::Error>,
    data_dir: DataDir,
    access: Arc<Access>,
    listeners: Listeners,
    /// Of the latest turn.
    connectors: Option<Connectors>,
    signals: Signals,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

/// Serves until SIGTERM or SIGINT, or until the store fails. On SIGHUP it calls `load` for new settings.
pub async fn serve(
    mut config: Config,
    load: impl Fn() -> Result<Config, config::Error>,
) -> Result<(), Error> {
    check(&config)?;
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!(%error, "cannot raise the limit on open files");
    }
    let signals = Signals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
        hangup: signal(SignalKind::hangup())?,
    };
    let data_dir = DataDir(std::path::absolute(&config.data_dir)?);
    let unusable = |error| Error::DataDir(data_dir.0.clone(), error);
    let generates_user = config.passwords.is_empty() && config.generate_password;
    let (access, listeners) = (access(&mut config, &data_dir)?, Listeners::default());
    let mut server = Server {
        config,
        load: &load,
        data_dir: data_dir.clone(),
        access,
        listeners,
        connectors: None,
        signals,
    };
    if let Some(shared) = server.config.store.clone() {
        return server.take_turns(&shared).await;
    }

    let opened = server.open_data_dir().await?.map_err(unusable)?;
    let (engine, context) = server.begin(opened, Role::Single)?;
    info!(directory = %data_dir.0.display(), "storing data");
    server.log_ready();
    if generates_user {
        info!(
            "log in as '{GENERATED_USER}'; for the password, run: docker exec CONTAINER stompede show-password"
        );
    }
    let counters = server.run(engine, &context, &CancellationToken::new()).await?.map_err(unusable)?;
    finish(&context, counters).await;
    Ok(())
}

impl Server<'_> {
    /// Opens the store, and answers the health probes meanwhile, since a large one takes minutes to read.
    /// Signals wait until it is open.
    async fn open_data_dir(&mut self) -> Result<store::Result<(Database, Recovered)>, Error> {
        let (starting, data_dir) = (self.listen(Handle::absent(), Role::Starting)?, self.data_dir.clone());
        let opened = tokio::task::spawn_blocking(move || data_dir.open()).await.map_err(io::Error::from)?;
        starting.stopping.cancel();
        self.listeners.close().await;
        Ok(opened)
    }

    fn begin(
        &mut self,
        (database, recovered): (Database, Recovered),
        role: Role,
    ) -> Result<(Engine, Arc<Context>), Error> {
        let engine = Engine::new(database, recovered, self.config.rules.clone());
        let context = self.listen(engine.handle(), role)?;
        Ok((engine, context))
    }

    fn listen(&mut self, engine: Handle, role: Role) -> Result<Arc<Context>, Error> {
        let limits = self.config.rules.limits;
        let context = Arc::new(Context {
            engine,
            access: RwLock::new(self.access.clone()),
            limits,
            permits: net::ConnectionPermits::new(limits.connections, rlimit::Resource::NOFILE.get_soft()?),
            zone: self.config.timezone.clone(),
            stopping: Default::default(),
            connections: Default::default(),
        });
        if role.is_serving() {
            // First, so that a bridge misses nothing that a client sends.
            self.connectors.insert(Connectors::new(context.clone())).update(&self.config.connectors);
        }
        self.listeners.open(&self.config, &self.data_dir, &context, role)?;
        Ok(context)
    }

    fn log_ready(&self) {
        info!(timezone = %self.config.timezone.name(), version = %env!("CARGO_PKG_VERSION"), "ready");
    }

    /// Until the engine ends. `context` is then stopping if a signal has asked for that.
    async fn run(
        &mut self,
        engine: Engine,
        context: &Context,
        deposed: &CancellationToken,
    ) -> io::Result<store::Result<Counters>> {
        let (mut engine, mut is_deposed) = (tokio::spawn(engine.run()), false);
        loop {
            tokio::select! {
                result = &mut engine => return Ok(result?),
                () = deposed.cancelled(), if !is_deposed => {
                    is_deposed = true;
                    context.engine.fail(store::Error::Deposed);
                }
                () = self.stop_signal(context) => {
                    context.engine.stop();
                    context.stopping.cancel();
                }
            }
        }
    }

    /// It reloads meanwhile, whenever it is told to.
    async fn stop_signal(&mut self, context: &Context) {
        loop {
            tokio::select! {
                _ = self.signals.terminate.recv() => break,
                _ = self.signals.interrupt.recv() => break,
                _ = self.signals.hangup.recv() => match self.reload(context) {
                    Ok(()) => info!("reloaded the settings"),
                    Err(error) => error!(reason = format!("{:#}", anyhow::Error::from(error)), "kept the old settings"),
                },
            }
        }
        info!("stopping");
    }

    fn reload(&mut self, context: &Context) -> Result<(), Error> {
        let (mut new, old) = ((self.load)()?, &self.config);
        check_exposure(&new, old.addresses())?;
        new.check_remote_tls()?;
        if new.tls.is_some() != old.tls.is_some() {
            return Err(Error::TlsToggled);
        }
        self.access = access(&mut new, &self.data_dir)?;
        let is_fixed_part_same = new.addresses().eq(old.addresses())
            && (&new.data_dir, &new.store, &new.timezone, new.log_format, new.log_level, new.rules.limits)
                == (&old.data_dir, &old.store, &old.timezone, old.log_format, old.log_level, context.limits);
        if !is_fixed_part_same {
            warn!("changes to addresses, data_dir, timezone, [store], [log] and [limits] wait for a restart");
        }
        self.config.rules = Rules { limits: context.limits, ..new.rules };
        // The rights first, so that whoever can log in has them.
        context.engine.reload(self.config.rules.clone());
        *context.access.write().expect("nothing panics with the lock") = self.access.clone();
        self.config.connectors = new.connectors;
        self.connectors.iter_mut().for_each(|connectors| connectors.update(&self.config.connectors));
        Ok(())
    }
}

async fn finish(context: &Context, counters: Counters) {
    context.connections.close();
    context.connections.wait().await;
    log_stop(counters);
}

/// Takes the passwords out of the settings, and adds the generated user to them if there is to be one.
fn access(config: &mut Config, data_dir: &DataDir) -> Result<Arc<Access>, Error> {
    if config.passwords.is_empty() && config.generate_password {
        let password =
            data_dir.generate_password().map_err(|error| Error::DataDir(data_dir.0.clone(), error.into()))?;
        config.add_admin(GENERATED_USER, Password::Plain(password));
    }
    Ok(Arc::new(Access {
        users: Users::new(std::mem::take(&mut config.passwords)),
        tls: config.tls.as_ref().map(config::Tls::acceptor).transpose()?,
        allowed_origins: config.allowed_origins.clone(),
    }))
}

fn log_stop(counters: Counters) {
    let Counters {
        enqueued,
        acknowledged,
        failed,
        dead_lettered,
        expired,
        unrouted,
        discarded,
        duplicates,
        replaced,
        dropped,
        filtered,
        deleted,
        stale_acks,
        jobs_removed,
    } = counters;
    info!(
        enqueued,
        acknowledged,
        failed,
        dead_lettered,
        expired,
        unrouted,
        discarded,
        duplicates,
        replaced,
        dropped,
        filtered,
        deleted,
        stale_acks,
        jobs_removed,
        "stopped"
    );
}
