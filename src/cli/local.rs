//! The commands that work from the broker's own settings or data directory.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::Method;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::client::Remote;
use super::output::{self, say};
use crate::config::{self, Config, DEFAULT_DATA_DIR, LogFormat, Options};
use crate::data_dir::DataDir;
use crate::{archive, auth, server, transport};

fn load(options: Options) -> Result<Config, config::Error> {
    Config::load(options, |name| std::env::var(name).ok())
}

#[tokio::main]
pub async fn serve(options: Options) -> Result<()> {
    let config = load(options.clone())?;
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // Its complaint about a closed standard error would go there too, and panic.
        .log_internal_errors(false)
        .with_max_level(config.log_level);
    // What sled has to say reaches the log as the store's errors.
    let own = Targets::new().with_default(config.log_level).with_target("sled", LevelFilter::OFF);
    match config.log_format {
        LogFormat::Text => log.finish().with(own).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).finish().with(own).init(),
    }
    Ok(server::serve(config, || load(options.clone())).await?)
}

pub fn check_config(options: Options) -> Result<()> {
    server::check(&load(options)?)?;
    say("The settings are valid.")
}

pub async fn health(options: Options) -> Result<()> {
    let mut address = load(options)?.listen;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    transport::check_health(address)
        .await
        .with_context(|| format!("the broker at {address} is not healthy"))?;
    say("healthy")
}

pub fn hash_password() -> Result<()> {
    let password = if io::stdin().is_terminal() {
        rpassword::prompt_password("Password: ")?
    } else {
        io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    ensure!(!password.is_empty(), "the password is empty");
    say(auth::hash_password(&password)?)
}

pub fn show_password(options: Options) -> Result<()> {
    let data_dir = load(options)?.data_dir;
    let missing = format!("there is no generated password in {}", data_dir.display());
    say(DataDir(data_dir).password().context(missing)?)
}

#[derive(clap::Args)]
pub struct Export {
    /// The directory of a broker that is stopped. Without this, the running broker is asked
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let progress = output::bytes_so_far("Exporting");
        let mut out = BufWriter::new(progress.wrap_write(io::stdout().lock()));
        if let Some(path) = self.data_dir {
            let (database, recovered) = DataDir(path.clone()).open_existing().with_context(|| {
                format!("cannot export {} (to export a running broker, leave out --data-dir)", path.display())
            })?;
            return Ok(archive::export(database, recovered, out)?);
        }
        let mut body = self.remote.client()?.open(Method::GET, "/api/admin/export", None).await?;
        let (expected_end, mut end) = (format!("\n{}\n", archive::LAST_LINE), Vec::new());
        while let Some(frame) = body.frame().await {
            let bytes = frame?.into_data().unwrap_or_default();
            out.write_all(&bytes)?;
            end.extend_from_slice(&bytes);
            end.drain(..end.len().saturating_sub(expected_end.len()));
        }
        ensure!(end == expected_end.as_bytes(), "the export is incomplete; the broker's log says why");
        Ok(out.flush()?)
    }
}

#[derive(clap::Args)]
pub struct Import {
    /// A directory that has no store yet, or an empty one
    #[arg(long, env = "STOMPEDE_DATA_DIR", value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let input = output::bytes_so_far("Importing").wrap_read(io::stdin().lock());
        let data_dir = DataDir(std::path::absolute(&self.data_dir)?);
        let result = data_dir.create_with(|store| archive::import(store, io::BufReader::new(input)));
        result.with_context(|| format!("imported nothing into {}", self.data_dir.display()))
    }
}
