//! HTTP: REST messaging, the WebSocket upgrade, the admin API, the console and metrics.
//!
//! Each request that reaches the broker is a connection of its own there, under the user's rights.

mod admin;
mod body;
mod console;
mod failure;
mod form;
mod guard;
mod lease;
mod metrics;
mod rest;
mod session;
mod upgrade;

use std::pin::Pin;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, Request, StatusCode};
use axum::routing::{any, get};
use axum::{Extension, Json, Router, middleware};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tracing::debug;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;

use self::failure::{Failure, SEE_API};
use self::lease::Leases;
use crate::data_dir::DataDir;
use crate::net::{Caller, Context, Stream, stop_deadline};
use crate::store::postgres::Usage;

/// hyper takes no smaller buffer.
const LEAST_HEAD_BYTES: usize = 8192;

#[derive(Clone)]
pub enum Role {
    /// It is opening its data directory, and answers only the health probes.
    Starting,
    /// It has a data directory to itself.
    Single,
    /// It holds the lease on a database.
    Active(Arc<Usage>),
    Standby,
}

impl Role {
    /// Whether the broker has an engine, and so serves clients.
    pub fn is_serving(&self) -> bool {
        matches!(self, Self::Single | Self::Active(_))
    }
}

/// What the handlers share.
struct Shared {
    role: Role,
    context: Arc<Context>,
    data_dir: DataDir,
    leases: Leases,
    /// There is room for one backup at a time.
    backup: Arc<tokio::sync::Mutex<()>>,
}

type App = Arc<Shared>;

#[derive(OpenApi)]
#[openapi(info(title = "stompede", description = "REST messaging and the admin API"), security(("login" = [])), components(schemas(failure::Problem)))]
struct Api;

#[derive(Clone)]
pub struct Site {
    router: Router,
    /// Takes the WebSocket handshakes, whatever their path.
    websockets: Router,
    context: Arc<Context>,
}

impl Site {
    pub fn new(context: Arc<Context>, data_dir: DataDir, role: Role) -> Self {
        let app = Arc::new(Shared {
            role,
            context: context.clone(),
            data_dir,
            leases: Leases::default(),
            backup: Arc::default(),
        });
        let api = OpenApiRouter::with_openapi(Api::openapi())
            .merge(rest::routes())
            .merge(lease::routes())
            .nest("/api/admin", admin::routes());
        let (api, mut description) = api.split_for_parts();
        let login = SecurityScheme::Http(Http::new(HttpAuthScheme::Basic));
        description.components.get_or_insert_default().add_security_scheme("login", login);
        // OpenAPI has no way to say that a parameter may hold slashes.
        description.paths.paths =
            description.paths.paths.into_iter().map(|(path, item)| (path.replace("{*", "{"), item)).collect();

        let check_role = middleware::from_fn_with_state(app.clone(), guard::check_role);
        // The last of these runs first.
        let guards = |router: Router<App>| {
            router
                .layer(middleware::from_fn_with_state(app.clone(), guard::check_started))
                .layer(middleware::from_fn_with_state(app.clone(), guard::check_origin))
                .layer(middleware::from_fn(guard::check_permit))
        };
        let websockets = guards(Router::new().fallback(upgrade::to_websocket).layer(check_role.clone()))
            .layer(middleware::map_response(guard::harden))
            .with_state(app.clone());
        let router = api
            .route("/ws", any(upgrade::refuse_plain_request))
            .route("/stomp", any(upgrade::refuse_plain_request))
            .route_layer(check_role)
            .route("/api/openapi.json", get(Json(description)))
            .route("/metrics", get(metrics::scrape))
            .merge(console::routes())
            .fallback(async || {
                Failure::new(
                    StatusCode::NOT_FOUND,
                    "there is nothing at this path",
                    "/api/openapi.json lists the paths.",
                )
            })
            .method_not_allowed_fallback(async |method: Method| {
                Failure::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format_args!("this path takes no {method}"),
                    SEE_API,
                )
            });
        let router = guards(router)
            // A probe may name the broker in any way, and learns nothing.
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .layer(middleware::map_response(guard::harden))
            // `read_body` has the limit.
            .layer(DefaultBodyLimit::disable())
            .with_state(app);
        Self { router, websockets, context }
    }

    /// Generic and boxed, because rustc cannot show that hyper's future is `Send` around a boxed socket.
    pub fn serve(
        self,
        socket: impl Stream + Send + Unpin + 'static,
        caller: Caller,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            let limits = self.context.limits;
            let [router, websockets] = [self.router, self.websockets].map(|router| {
                TowerToHyperService::new(tower_layer::Layer::layer(&Extension(caller.clone()), router))
            });
            let service = service_fn(move |request: Request<Incoming>| {
                if upgrade::is_handshake(request.headers()) { &websockets } else { &router }.call(request)
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(limits.connect_time)
                .max_buf_size(limits.header_bytes.max(LEAST_HEAD_BYTES))
                .max_headers(limits.header_lines)
                .serve_connection(TokioIo::new(socket), service)
                .with_upgrades();
            let mut connection = std::pin::pin!(connection);
            let result = match self.context.stopping.run_until_cancelled(&mut connection).await {
                Some(result) => result,
                None => {
                    connection.as_mut().graceful_shutdown();
                    tokio::select! {
                        result = connection => result,
                        () = stop_deadline(&self.context.stopping) => Ok(()),
                    }
                }
            };
            if let Err(error) = result {
                debug!(%error, "an HTTP connection failed");
            }
        })
    }
}

async fn health() -> &'static str {
    "ok\n"
}

async fn readiness(State(app): State<App>) -> (StatusCode, &'static str) {
    if matches!(app.role, Role::Standby) {
        (StatusCode::SERVICE_UNAVAILABLE, "standby\n")
    } else if app.role.is_serving() && app.context.engine.is_healthy().await {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
