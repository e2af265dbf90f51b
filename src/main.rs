//! The command line.

use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use stompede::config::{Config, LogFormat, Options};
use stompede::data_dir::DataDir;
use stompede::{auth, server, transport};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A STOMP message broker with scheduling, retries and rate limits. With no command, it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the broker
    Serve(Options),
    /// Exit with 0 if the broker that has these settings answers
    Health(Options),
    /// Read a password from standard input, and print a password_hash for the config file
    HashPassword,
    /// Print the password that the broker generated
    ShowPassword(Options),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match cli.command.unwrap_or(Command::Serve(cli.options)) {
        Command::Serve(options) => load(options).and_then(serve),
        Command::Health(options) => load(options).and_then(|config| health(config.listen)),
        Command::HashPassword => hash_password(),
        Command::ShowPassword(options) => load(options).and_then(show_password),
    };
    match result {
        Ok(()) => return ExitCode::SUCCESS,
        Err(error) if tracing::enabled!(tracing::Level::ERROR) => tracing::error!("{error:#}"),
        Err(error) => eprintln!("stompede: {error:#}"),
    }
    ExitCode::FAILURE
}

fn load(options: Options) -> Result<Config> {
    Ok(Config::load(options, |name| std::env::var(name).ok())?)
}

#[tokio::main]
async fn serve(config: Config) -> Result<()> {
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // Its complaint about a closed standard error would go there too, and panic.
        .log_internal_errors(false)
        .with_max_level(config.log_level);
    match config.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
    Ok(server::serve(config).await?)
}

#[tokio::main(flavor = "current_thread")]
async fn health(mut address: SocketAddr) -> Result<()> {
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
    Ok(writeln!(io::stdout(), "healthy")?)
}

fn hash_password() -> Result<()> {
    let password = if io::stdin().is_terminal() {
        rpassword::prompt_password("Password: ")?
    } else {
        io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    ensure!(!password.is_empty(), "the password is empty");
    Ok(writeln!(io::stdout(), "{}", auth::hash_password(&password)?)?)
}

fn show_password(config: Config) -> Result<()> {
    let missing = format!("there is no generated password in {}", config.data_dir.display());
    Ok(writeln!(io::stdout(), "{}", DataDir(config.data_dir).password().context(missing)?)?)
}
