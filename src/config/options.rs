//! The settings that are flags and variables as well as keys of the file. Each value is read by the
//! same code wherever it is written.

use std::fmt::{self, Display};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use tracing::level_filters::LevelFilter;

use crate::model::{
    Count, DeadLetterQueue, Destination, Limits, Overflow, Pattern, Zone, parse_duration, parse_rate,
};
use crate::selector::Selector;

#[derive(clap::Args, Clone, Default)]
pub struct Options {
    /// A TOML file of settings
    #[arg(long, env = "STOMPEDE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where to store messages [default: stompede-data]
    #[arg(long, env = "STOMPEDE_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Where to accept STOMP connections [default: 127.0.0.1:61613]
    #[arg(long, env = "STOMPEDE_LISTEN", value_name = "ADDR")]
    pub listen: Option<Text<SocketAddr>>,
    /// Where to serve the console, REST, WebSocket and metrics, or "off" [default: 127.0.0.1:8161]
    #[arg(long, env = "STOMPEDE_HTTP", value_name = "ADDR")]
    pub http: Option<Text<Switchable>>,
    /// Other sites whose pages may use the broker, such as https://app.example.com, separated by commas
    #[arg(long, env = "STOMPEDE_ALLOWED_ORIGINS", value_name = "ORIGINS", value_delimiter = ',')]
    pub allowed_origins: Option<Vec<Text<Origin>>>,
    /// The IANA zone of cron jobs that name none [default: the machine's]
    #[arg(long, env = "STOMPEDE_TIMEZONE", value_name = "ZONE")]
    pub timezone: Option<Text<Zone>>,
    /// With no user configured, make one with a password kept in the data directory
    #[arg(long, env = "STOMPEDE_GENERATE_PASSWORD", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub generate_password: Option<bool>,
    #[command(flatten)]
    pub log: LogOptions,
    #[command(flatten, next_help_heading = "TLS")]
    pub tls: TlsOptions,
    #[command(flatten, next_help_heading = "Limits")]
    pub limits: LimitOptions,
}

#[derive(clap::Args, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogOptions {
    /// [default: text]
    #[arg(long = "log-format", env = "STOMPEDE_LOG_FORMAT")]
    pub format: Option<LogFormat>,
    /// off, error, warn, info or debug [default: info]
    #[arg(long = "log-level", env = "STOMPEDE_LOG_LEVEL")]
    pub level: Option<Text<LevelFilter>>,
}

#[derive(clap::Args, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsOptions {
    /// The broker's certificate chain, in PEM. It turns TLS on
    #[arg(long = "tls-certificate", env = "STOMPEDE_TLS_CERTIFICATE", value_name = "FILE")]
    pub certificate: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long = "tls-key", env = "STOMPEDE_TLS_KEY", value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Where to accept STOMP over TLS [default: port 61614 of --listen's address]
    #[arg(id = "tls_listen", long = "tls-listen", env = "STOMPEDE_TLS_LISTEN", value_name = "ADDR")]
    pub listen: Option<Text<SocketAddr>>,
    /// Where to serve HTTPS, or "off" [default: port 8162 of --http's address]
    #[arg(id = "tls_http", long = "tls-http", env = "STOMPEDE_TLS_HTTP", value_name = "ADDR")]
    pub http: Option<Text<Switchable>>,
    /// The authority whose client certificates log in the user that they name
    #[arg(long = "tls-client-ca", env = "STOMPEDE_TLS_CLIENT_CA", value_name = "FILE")]
    pub client_ca: Option<PathBuf>,
    /// Refuse TLS clients that have no such certificate
    #[arg(long = "tls-require-client-certificate", env = "STOMPEDE_TLS_REQUIRE_CLIENT_CERTIFICATE", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub require_client_certificate: Option<bool>,
}

impl TlsOptions {
    pub fn or(self, fallback: Self) -> Self {
        Self {
            certificate: self.certificate.or(fallback.certificate),
            key: self.key.or(fallback.key),
            listen: self.listen.or(fallback.listen),
            http: self.http.or(fallback.http),
            client_ca: self.client_ca.or(fallback.client_ca),
            require_client_certificate: self
                .require_client_certificate
                .or(fallback.require_client_certificate),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

macro_rules! limit_options {
    ($($(#[$doc:meta])* $key:ident: $value:ty, $flag:literal, $variable:literal;)*) => {
        #[derive(clap::Args, Clone, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct LimitOptions {
            $($(#[$doc])* #[arg(long = $flag, env = $variable, value_name = "LIMIT", hide_short_help = true)] $key: Option<Text<$value>>,)*
        }

        impl LimitOptions {
            pub fn over(self, limits: Limits) -> Limits {
                Limits { $($key: self.$key.map_or(limits.$key, |value| value.0.into()),)* }
            }
        }
    };
}

limit_options! {
    /// The size of a message's body
    body: Size, "limits-body", "STOMPEDE_LIMITS_BODY";
    /// The size of a frame's headers
    header_bytes: Size, "limits-header-bytes", "STOMPEDE_LIMITS_HEADER_BYTES";
    /// The number of a frame's headers
    header_lines: std::num::NonZeroUsize, "limits-header-lines", "STOMPEDE_LIMITS_HEADER_LINES";
    /// The size of a frame before login
    connect_bytes: Size, "limits-connect-bytes", "STOMPEDE_LIMITS_CONNECT_BYTES";
    /// How long a client may take to send CONNECT
    connect_time: Duration, "limits-connect-time", "STOMPEDE_LIMITS_CONNECT_TIME";
    /// The size of one connection's open transactions
    transactions: Size, "limits-transactions", "STOMPEDE_LIMITS_TRANSACTIONS";
    /// The number of subscriptions on one connection
    subscriptions: std::num::NonZeroUsize, "limits-subscriptions", "STOMPEDE_LIMITS_SUBSCRIPTIONS";
    /// The size of what is paged to disk for a stalled topic subscriber
    subscriber_backlog: Size, "limits-subscriber-backlog", "STOMPEDE_LIMITS_SUBSCRIBER_BACKLOG";
    /// The size of what one connection has not acknowledged
    unacknowledged: Size, "limits-unacknowledged", "STOMPEDE_LIMITS_UNACKNOWLEDGED";
    /// The memory that all queues share for waiting messages
    queue_memory: Size, "limits-queue-memory", "STOMPEDE_LIMITS_QUEUE_MEMORY";
}

/// A value that is read from text. In the file, a number is read as its text.
#[derive(Clone)]
pub struct Text<T>(pub T);

pub trait Value: Sized {
    fn parse(text: &str) -> Result<Self, impl Display>;
}

impl<T: Value> FromStr for Text<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        T::parse(text.trim()).map(Self).map_err(|problem| format!("'{text}' {problem}"))
    }
}

impl<'de, T: Value> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(std::marker::PhantomData<T>);

        impl<T: Value> de::Visitor<'_> for Visitor<T> {
            type Value = Text<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number or a text in quotes")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Text<T>, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Text<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Text<T>, E> {
                self.visit_str(&format!("{number:?}"))
            }
        }

        deserializer.deserialize_any(Visitor(std::marker::PhantomData))
    }
}

#[derive(Clone)]
pub struct Size(usize);

impl From<Size> for usize {
    fn from(size: Size) -> Self {
        size.0
    }
}

#[derive(Clone)]
pub struct Multiplier(pub f64);

#[derive(Clone)]
pub struct Jitter(pub f64);

/// An address, or "off".
#[derive(Clone)]
pub struct Switchable(pub Option<SocketAddr>);

/// As a browser sends it.
#[derive(Clone)]
pub struct Origin(pub String);

#[derive(Clone)]
pub struct Rate(pub f64);

/// A duration above zero. Elsewhere zero often means "never", and here it would remove messages at once.
#[derive(Clone)]
pub struct Period(pub Duration);

macro_rules! values {
    ($($value:ty: |$text:ident| $parse:expr;)*) => {
        $(impl Value for $value {
            fn parse($text: &str) -> Result<Self, impl Display> {
                $parse
            }
        })*
    };
}

values! {
    Count: |text| Count::parse(text);
    DeadLetterQueue: |text| DeadLetterQueue::parse(text);
    Duration: |text| parse_duration(text);
    Jitter: |text| crate::model::Redelivery::parse_jitter(text).map(Jitter);
    LevelFilter: |text| text.parse().map_err(|_| "is not off, error, warn, info or debug");
    Multiplier: |text| crate::model::Redelivery::parse_multiplier(text).map(Multiplier);
    Origin: |text| parse_origin(text).ok_or("is not a scheme and a host, such as https://app.example.com");
    Overflow: |text| parse_overflow(text).ok_or("is not refuse, dead-letter or drop");
    Pattern: |text| parse_pattern(text);
    Period: |text| parse_period(text);
    Rate: |text| parse_rate(text).map(Rate);
    Selector: |text| Selector::parse(text);
    Size: |text| parse_size(text).ok_or("is not a size above zero, such as 4096 or \"64 KiB\"");
    SocketAddr: |text| parse_address(text).ok_or("is not an address with a port, such as 127.0.0.1:61613");
    String: |text| text.parse();
    Switchable: |text| parse_switchable(text).ok_or("is neither \"off\" nor an address with a port");
    Zone: |text| Zone::parse(text);
    std::num::NonZeroUsize: |text| text.parse().map_err(|_| "is not a whole number above zero");
    usize: |text| text.parse().map_err(|_| "is not a whole number");
}

fn parse_origin(text: &str) -> Option<Origin> {
    let origin = text.trim_end_matches('/').to_ascii_lowercase();
    let (scheme, host) =
        origin.split_once("://").filter(|(_, host)| !host.is_empty() && !host.contains(['/', '*', ' ']))?;
    let default_port = if scheme == "https" { ":443" } else { ":80" };
    Some(Origin(format!("{scheme}://{}", host.strip_suffix(default_port).unwrap_or(host))))
}

fn parse_switchable(text: &str) -> Option<Switchable> {
    if text.eq_ignore_ascii_case("off") {
        Some(Switchable(None))
    } else {
        parse_address(text).map(Some).map(Switchable)
    }
}

fn parse_overflow(text: &str) -> Option<Overflow> {
    let words = [
        ("refuse", Overflow::Refuse),
        ("dead-letter", Overflow::DeadLetterOldest),
        ("drop", Overflow::DropOldest),
    ];
    words.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, overflow)| overflow)
}

fn parse_pattern(text: &str) -> Result<Pattern, String> {
    if text.contains(',') {
        return Err("names more than one destination; write a table for each".into());
    }
    Destination::parse(text, None).map(Pattern).map_err(|error| error.to_string())
}

fn parse_period(text: &str) -> Result<Period, String> {
    match parse_duration(text).map_err(|error| error.to_string())? {
        Duration::ZERO => Err("is not above zero; leave the key out for no limit".into()),
        period => Ok(Period(period)),
    }
}

fn parse_size(text: &str) -> Option<Size> {
    text.parse::<bytesize::ByteSize>().ok()?.0.try_into().ok().filter(|&bytes| bytes > 0).map(Size)
}

/// Of the two addresses of `localhost`, every client can reach the IPv4 one.
fn parse_address(text: &str) -> Option<SocketAddr> {
    text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
}
