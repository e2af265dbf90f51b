//! Ends the durable subscription of a topic that has been taken off a bridge's list, once its backlog
//! has crossed.
//!
//! Each bridged topic has a durable subscription on this broker, whose user is the bridge's URL. So the
//! topics to retire are found in the same way after a reload, a restart and a failover.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, info, warn, warn_span};

use super::bridge::{Bridge, BridgeDialect, Direction};
use super::dialect::Dialect;
use super::{Call, Context, Socket, Wire};
use crate::engine::ConnectionHandle;
use crate::model::{
    Action, AdminRequest, Destination, Peer, Protocol, Query, QueueId, QueueRef, QueueReport, Remote, Reply,
    Report, Request, RequestResult, Rights, Serial, SubscriptionReport, Timestamp, Unsubscribe,
};
use crate::protocol::stomp::{Command, DecodeError, Fields, Frame, reason_of};

/// The id of each receipt that the other broker is asked for.
pub const RECEIPT: &str = "retiring";
/// How often a pushed topic's subscription is checked for being empty.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The other broker has no backlog left when it has sent none of it for this long, twice in a row.
const QUIET: Duration = Duration::from_secs(2);
/// How long the other broker may be silent when it owes a receipt or the rest of a frame.
const PATIENCE: Duration = Duration::from_secs(30);

/// A topic that has a bridge's durable subscription on this broker.
struct Topic {
    bridge: Bridge,
    url: Arc<str>,
    queue: QueueRef,
}

/// Retires each topic that is not among the `listed` calls, with the settings of one of the `known` ones.
pub async fn unlisted_topics(listed: Vec<Call>, known: Vec<Call>, context: Arc<Context>) {
    let retire_all = async {
        let topics = bridged_topics(&context).await.into_iter();
        let retirements = topics.filter(|topic| !topic.is_among(&listed)).map(|topic| {
            let Topic { bridge, url, .. } = &topic;
            let span = warn_span!("remote", url = %bridge.name_at(url));
            let call = topic.call(&listed, &known);
            topic.retire(call, &context).instrument(span)
        });
        join_all(retirements).await
    };
    context.stopping.run_until_cancelled(retire_all).await;
}

async fn bridged_topics(context: &Context) -> Vec<Topic> {
    let (mut topics, mut offset) = (Vec::new(), 0);
    loop {
        let query = Query { search: "bridge".into(), offset, limit: usize::MAX, ..Query::default() };
        let Some(Report::Queues(page)) = ask(context, AdminRequest::Subscriptions(query)).await else {
            return topics;
        };
        offset += page.items.len();
        topics.extend(page.items.into_iter().filter_map(Topic::of));
        if offset >= page.total {
            return topics;
        }
    }
}

impl Topic {
    /// `None` for a client's subscription.
    fn of(report: QueueReport) -> Option<Self> {
        let SubscriptionReport { name, client_id, user, .. } = report.subscription?;
        let url = user.filter(|user| user.starts_with("stomp://") || user.starts_with("stomp+ssl://"))?;
        let (direction, client_id) =
            [Direction::Pull, Direction::Push].into_iter().find_map(|direction| {
                Some((direction, client_id.as_deref()?.strip_prefix(direction.client_id_prefix())?.into()))
            })?;
        let (destination, id) =
            (Destination::topic(&name?), Serial::parse(report.queue.rsplit('/').next()?)?);
        let bridge = Bridge {
            direction,
            name_there: destination.to_string(),
            destination,
            client_id,
            is_retired: true,
        };
        Some(Self { bridge, url: url.into(), queue: QueueRef::Subscription(QueueId(id)) })
    }

    fn is_among(&self, calls: &[Call]) -> bool {
        let mut bridges = calls.iter().filter_map(|call| call.bridge.as_ref());
        bridges.any(|it| {
            it.destination == self.bridge.destination && it.durable_name() == self.bridge.durable_name()
        })
    }

    /// The call that takes its backlog across, or why there can be none.
    fn call(&self, listed: &[Call], known: &[Call]) -> Result<Call, &'static str> {
        let has = |call: &Call, wanted: &dyn Fn(&Bridge) -> bool| {
            call.url == self.url && call.bridge.as_ref().is_some_and(wanted)
        };
        let pushes_it =
            |it: &Bridge| it.direction == Direction::Push && it.destination == self.bridge.destination;
        if self.bridge.direction == Direction::Pull && listed.iter().any(|call| has(call, &pushes_it)) {
            return Err("the topic is pushed now, so its backlog would go round for ever");
        }
        let call = known.iter().find(|call| has(call, &|it| it.client_id == self.bridge.client_id));
        Ok(call.ok_or("no [[bridge]] has its url and client_id")?.for_bridge(self.bridge.clone()))
    }

    /// Returns `None` if the subscription stays.
    async fn retire(self, call: Result<Call, &str>, context: &Arc<Context>) -> Option<()> {
        request(context, Some(self.url.clone()), self.bridge.register()).await?;
        match (self.bridge.direction, call) {
            (Direction::Push, Ok(call)) => tokio::select! {
                _ = call.keep_up(context.clone()) => return None,
                emptied = self.emptied(context) => emptied?,
            },
            (Direction::Pull, Ok(call)) => call.keep_up(context.clone()).await.then_some(())?,
            (Direction::Push, Err(reason)) => {
                if self.size(context).await? > 0 {
                    warn!(
                        subscription = %self.queue, reason,
                        "the topic is no longer collected, but its backlog cannot cross; list the topic again, or delete the subscription"
                    );
                }
                self.emptied(context).await?;
            }
            (Direction::Pull, Err(reason)) => {
                warn!(
                    subscription = %self.queue, reason,
                    "the other broker still collects this topic; list it again, or delete the subscriptions there and here"
                );
                return None;
            }
        }
        request(context, None, Action::Unsubscribe(Unsubscribe::Delete(self.bridge.durable_name()))).await?;
        info!("removed the subscription of a topic that is no longer bridged");
        Some(())
    }

    async fn emptied(&self, context: &Context) -> Option<()> {
        while self.size(context).await? > 0 {
            sleep(POLL_INTERVAL).await;
        }
        Some(())
    }

    async fn size(&self, context: &Context) -> Option<u64> {
        let Report::Queue(detail) = ask(context, AdminRequest::Queue(self.queue.clone())).await? else {
            return None;
        };
        Some(detail.report.contents.size)
    }
}

async fn ask(context: &Context, admin: AdminRequest) -> Option<Report> {
    let RequestResult::Report(report) = request(context, None, Action::Admin(admin.into())).await? else {
        return None;
    };
    Some(*report)
}

/// Makes one request of this broker, with a bridge's rights. `None` if it is refused, or the broker has stopped.
async fn request(context: &Context, user: Option<Arc<str>>, action: Action) -> Option<RequestResult> {
    let protocol = Protocol::Internal;
    let remote = Remote { protocol, url: "".into(), rights: Rights::ALL.into(), pushed: None };
    let mut line =
        context.engine.connect(Peer { protocol, user, remote: Some(remote.into()), ..Peer::default() });
    line.submit(vec![Request { action, receipt: Some(RECEIPT.into()) }], 0);
    let Reply::Receipt(_, result) = line.replies().await?.into_iter().next()? else { return None };
    Some(result)
}

/// Pulls a topic until the other broker has nothing left that was sent before `since`, and then sends
/// the frames that `delete` its subscription.
///
/// The other broker goes on collecting meanwhile, since ActiveMQ discards the backlog of a subscription
/// whose selector changes.
pub async fn pull_backlog(
    wire: &mut Wire<Socket>,
    line: ConnectionHandle,
    dialect: BridgeDialect<'_>,
    since: Timestamp,
    delete: &[Frame],
) -> anyhow::Result<()> {
    let mut pull = Pull { wire, line, dialect, since, has_seen_backlog: false, has_receipt: false };
    // A receipt shows that the silence before it was not that of a broken network or a frozen broker.
    let transaction = |command| Frame::new(command).with("transaction", RECEIPT);
    let ping = [transaction(Command::Begin), transaction(Command::Abort).with("receipt", RECEIPT)];
    let mut quiet_rounds = 0;
    while quiet_rounds < 2 {
        let mut waited = Duration::ZERO;
        while waited < QUIET {
            waited += pull.read(QUIET - waited).await?;
        }
        pull.confirm(&ping).await?;
        quiet_rounds = if std::mem::take(&mut pull.has_seen_backlog) { 0 } else { quiet_rounds + 1 };
    }
    pull.confirm(delete).await
}

struct Pull<'a, 'b> {
    wire: &'a mut Wire<Socket>,
    line: ConnectionHandle,
    dialect: BridgeDialect<'b>,
    since: Timestamp,
    /// A message has come whose `timestamp` is missing, or before `since`.
    has_seen_backlog: bool,
    has_receipt: bool,
}

impl Pull<'_, '_> {
    /// Sends frames, and takes messages until the receipt for the last frame has come.
    async fn confirm(&mut self, frames: &[Frame]) -> anyhow::Result<()> {
        frames.iter().for_each(|frame| self.wire.push(frame));
        while !std::mem::take(&mut self.has_receipt) {
            if self.read(PATIENCE).await? >= PATIENCE {
                bail!("the other broker gave no answer in {}", humantime::format_duration(PATIENCE));
            }
        }
        Ok(())
    }

    /// Waits up to `patience` for bytes, and stores the messages that they complete. Returns how long it
    /// has waited, which leaves out the time that this broker took.
    async fn read(&mut self, patience: Duration) -> anyhow::Result<Duration> {
        self.wire.flush().await?;
        let (began, is_within_frame) = (Instant::now(), self.wire.input.buffered() > 0);
        let filled = timeout(if is_within_frame { PATIENCE } else { patience }, self.wire.input.fill()).await;
        let waited = if is_within_frame { Duration::ZERO } else { began.elapsed() };
        match filled {
            Ok(filled) => filled.map_err(describe)?,
            Err(_) if is_within_frame => bail!("the other broker fell silent within a frame"),
            Err(_) => return Ok(patience),
        }
        let mut requests = Vec::new();
        while let Some(frame) = self.wire.decode(Frame::of).map_err(describe)? {
            let fields = Fields::new(&frame.headers);
            match frame.command {
                Command::Receipt => self.has_receipt = true,
                Command::Error => bail!(reason_of(fields)),
                command => {
                    let sent = frame.headers.get("timestamp").and_then(|millis| millis.parse().ok());
                    self.has_seen_backlog |= sent.is_none_or(|millis: u64| millis <= self.since.millis());
                    requests.push(self.dialect.read(
                        command,
                        fields,
                        frame.body.clone(),
                        crate::engine::now(),
                    ));
                }
            }
        }
        self.store(requests).await.map(|()| waited)
    }

    /// Stores messages on this broker, and acknowledges each to the other when it is synced.
    async fn store(&mut self, requests: Vec<Request>) -> anyhow::Result<()> {
        self.line.submit(requests, 0);
        loop {
            let replies = self.line.replies().await.context("the broker has stopped")?;
            self.dialect.write(&replies, &self.wire.codec, &mut self.wire.output);
            for reply in replies {
                match reply {
                    Reply::Error(error, _) => bail!(error.message),
                    Reply::Processed(_) => return Ok(()),
                    _ => {}
                }
            }
        }
    }
}

fn describe(error: DecodeError) -> anyhow::Error {
    match error {
        DecodeError::Refused(error, _) => anyhow!(error.message),
        DecodeError::Io(error) => anyhow!("the connection was lost: {error}"),
    }
}
