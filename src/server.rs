//! Wires the store, the engine and the listeners together, and takes them down again.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, RwLock};

use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::auth::{Password, Users};
use crate::config::{self, Config, DEFAULT_HTTP};
use crate::data_dir::DataDir;
use crate::engine::Engine;
use crate::model::Counters;
use crate::transport::{self, Access, Context, tls};
use crate::{store, web};

pub const GENERATED_USER: &str = "stompede";

/// After a restart every client connects at once.
const ACCEPT_BACKLOG: u32 = 4096;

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
    check_exposure(config, config.addresses())
}

fn check_exposure(config: &Config, mut addresses: impl Iterator<Item = SocketAddr>) -> Result<(), Error> {
    let exposed = addresses.find(|address| !address.ip().to_canonical().is_loopback());
    exposed
        .filter(|_| config.passwords.is_empty() && !config.generate_password)
        .map_or(Ok(()), |address| Err(Error::OpenToAll(address)))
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
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;

    let data_dir = DataDir(std::path::absolute(&config.data_dir)?);
    let unusable = |error| Error::DataDir(data_dir.0.clone(), error);
    let (database, recovered) = data_dir.open().map_err(unusable)?;
    let generates_user = config.passwords.is_empty() && config.generate_password;
    let access = access(&mut config, &data_dir)?;
    let limits = config.rules.limits;
    let engine = Engine::new(database, recovered, std::mem::take(&mut config.rules));
    let context = Arc::new(Context {
        engine: engine.handle(),
        access: RwLock::new(access),
        limits,
        seats: transport::Seats::new(limits.connections, rlimit::Resource::NOFILE.get_soft()?),
        zone: config.timezone.clone(),
        stopping: Default::default(),
        connections: Default::default(),
    });
    open_listeners(&config, &data_dir, &context)?;
    info!(directory = %data_dir.0.display(), "storing data");
    info!(timezone = %config.timezone.name(), version = %env!("CARGO_PKG_VERSION"), "ready");
    if generates_user {
        info!(
            "log in as '{GENERATED_USER}'; for the password, run: docker exec CONTAINER stompede show-password"
        );
    }

    let mut engine = tokio::spawn(engine.run());
    let stop = || {
        info!("stopping");
        context.engine.stop();
        context.stopping.cancel();
    };
    let counters = loop {
        tokio::select! {
            result = &mut engine => break result.map_err(io::Error::from)?.map_err(unusable)?,
            _ = terminate.recv() => stop(),
            _ = interrupt.recv() => stop(),
            _ = hangup.recv() => match load().map_err(Error::from).and_then(|new| reload(new, &config, &data_dir, &context)) {
                Ok(()) => info!("reloaded the settings"),
                Err(error) => error!(reason = format!("{:#}", anyhow::Error::from(error)), "kept the old settings"),
            },
        }
    };
    context.connections.close();
    context.connections.wait().await;
    log_stop(counters);
    Ok(())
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

fn reload(mut new: Config, old: &Config, data_dir: &DataDir, context: &Context) -> Result<(), Error> {
    check_exposure(&new, old.addresses())?;
    if new.tls.is_some() != old.tls.is_some() {
        return Err(Error::TlsToggled);
    }
    let access = access(&mut new, data_dir)?;
    let is_fixed_part_same = new.addresses().eq(old.addresses())
        && (&new.data_dir, &new.timezone, new.log_format, new.log_level, new.rules.limits)
            == (&old.data_dir, &old.timezone, old.log_format, old.log_level, context.limits);
    if !is_fixed_part_same {
        warn!("changes to addresses, data_dir, timezone, [log] and [limits] wait for a restart");
    }
    // The rights first, so that whoever can log in has them.
    context.engine.reload(new.rules);
    *context.access.write().expect("nothing panics with the lock") = access;
    Ok(())
}

fn open_listeners(config: &Config, data_dir: &DataDir, context: &Arc<Context>) -> Result<(), Error> {
    let site = web::Site::new(context.clone(), data_dir.clone());
    let serve_http = move |socket, caller, _| site.clone().serve(socket, caller);
    let stomp = [(Some(config.listen), false), (config.tls.as_ref().map(|tls| tls.listen), true)];
    let http = [(config.http, false), (config.tls.as_ref().and_then(|tls| tls.http), true)];
    // All are bound before any is announced, so the first line of the log means a good start.
    let bind_all = |addresses: [(Option<SocketAddr>, bool); 2]| {
        let wanted = addresses
            .into_iter()
            .filter_map(|(address, is_secure)| Some((bind(address?), address?, is_secure)));
        let bound = wanted.filter_map(|(listener, address, is_secure)| match listener {
            Ok(listener) => Some(Ok((listener, is_secure))),
            // A second broker on a machine has to name its STOMP port, and need not know of this one.
            Err(_) if address == DEFAULT_HTTP && config.is_http_implied => None,
            Err(error) => Some(Err(Error::Listen(address, error))),
        });
        bound.collect::<Result<Vec<_>, _>>()
    };
    let (stomp, http) = (bind_all(stomp)?, bind_all(http)?);
    let lacks_default_http = config.is_http_implied && http.iter().all(|(_, is_secure)| *is_secure);
    for (listener, is_secure) in stomp {
        info!(address = %listener.local_addr()?, "listening for STOMP{}", if is_secure { " over TLS" } else { "" });
        tokio::spawn(transport::listen(listener, is_secure, context.clone(), transport::serve_stomp));
    }
    for (listener, is_secure) in http {
        info!(address = %listener.local_addr()?, "listening for {}", if is_secure { "HTTPS" } else { "HTTP" });
        tokio::spawn(transport::listen(listener, is_secure, context.clone(), serve_http.clone()));
    }
    if lacks_default_http {
        warn!("there is no console, since {DEFAULT_HTTP} is taken; choose another address with --http");
    }
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(ACCEPT_BACKLOG)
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
