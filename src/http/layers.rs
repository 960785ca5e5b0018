//! What every request passes through on its way to a route.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_request, map_request_with_state};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, Any, CorsLayer};

use super::access::Access;
use super::app::App;
use super::error::{Addressee, Refusal, in_dialect};
use super::routes;
use super::upload::{Arrival, request_id};
use crate::dialects::ApiError;

const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

/// The last layer is the first that a request meets.
pub fn router(app: App, access: Access, read_timeout: Duration) -> Router {
    let access = Arc::new(access);
    let check_key = async |State(access): State<Arc<Access>>, request: Request| {
        access.check_key(request.headers()).map(|()| request)
    };
    let check_site = async |State(access): State<Arc<Access>>, request: Request| {
        access.check_site(request.headers()).map(|()| request)
    };
    // Only origins that passed `check_site` get this far.
    let cors = CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers(Any)
        .max_age(PREFLIGHT_LIFETIME);
    routes::keyed()
        .route_layer(map_request_with_state(Arc::clone(&access), check_key))
        .merge(routes::open())
        .fallback(async |uri: Uri| {
            ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
        })
        .layer(CatchPanicLayer::custom(|_| {
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the request met a bug").into_response()
        }))
        .layer(cors)
        .layer(map_request_with_state(access, check_site))
        .layer(from_fn(in_dialect))
        .layer(from_fn_with_state(app.clone(), note_refusal))
        .layer(map_request(move |request| std::future::ready(receive(request, read_timeout))))
        .with_state(app)
}

/// The log line of a request that never reached the engine.
async fn note_refusal(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let (id, route) = (request_id(request.headers()), request.extensions().get::<MatchedPath>().cloned());
    let route = route.as_ref().map(MatchedPath::as_str);
    let addressee = request.extensions_mut().get_or_insert_default::<Addressee>().clone();
    let response = next.run(request).await;
    if let Some(refusal) =
        response.extensions().get().and_then(Refusal::of).filter(|_| route != Some("/health"))
    {
        refusal.note(&app.server, &addressee, id.as_deref(), route);
    }
    response
}

fn receive(mut request: Request, read_timeout: Duration) -> Request {
    let (time, deadline) = (Instant::now(), Instant::now() + read_timeout);
    request.extensions_mut().insert(Arrival { time: time.into_std(), deadline });
    if request.body().is_end_stream() {
        return request;
    }
    request.map(|body| {
        let mut body = DrainedBody { rest: Some(body.into_data_stream()), deadline };
        Body::from_stream(stream::poll_fn(move |context| body.poll(context)))
    })
}

/// A body whose unread rest is thrown away as it arrives. Most clients read nothing until they have
/// sent it all, so closing on them would turn an early refusal into a broken pipe.
struct DrainedBody {
    rest: Option<BodyDataStream>,
    deadline: Instant,
}

impl DrainedBody {
    fn poll(
        &mut self,
        context: &mut std::task::Context,
    ) -> Poll<Option<Result<axum::body::Bytes, axum::Error>>> {
        let next = self.rest.as_mut().map_or(Poll::Ready(None), |rest| rest.poll_next_unpin(context));
        if matches!(next, Poll::Ready(None | Some(Err(_)))) {
            self.rest = None;
        }
        next
    }
}

impl Drop for DrainedBody {
    fn drop(&mut self) {
        if let (Some(mut rest), Ok(runtime)) = (self.rest.take(), Handle::try_current()) {
            runtime.spawn(timeout_at(
                self.deadline,
                async move { while let Some(Ok(_)) = rest.next().await {} },
            ));
        }
    }
}
