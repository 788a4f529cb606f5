//! Attachments in an axum app. An upload streams into a store and gets its name in the same commit.
//! The mounted server then serves it, verified and with ranges.
//!
//! `cargo run -p baostream-server --example attachments` uploads a file and reads it back. With
//! `-- 127.0.0.1:3000` it goes on serving, to anyone: a real app checks who asks.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::response::Redirect;
use axum::{Router, routing::put};
use baostream_server::Server;
use baostream_store::{Error, Store};
use futures_util::TryStreamExt;
use std::sync::Arc;
use tokio::io::AsyncWriteExt;
use tower::ServiceExt;

type Failure = (StatusCode, String);

async fn attach(
    State(store): State<Store>,
    Path(name): Path<String>,
    body: Body,
) -> Result<String, Failure> {
    let mut writer = store.with_name(&name).await.map_err(failure)?.writer();
    let mut parts = body.into_data_stream();
    // An upload that breaks off drops the writer, which then leaves nothing.
    while let Some(bytes) =
        parts.try_next().await.map_err(|it| (StatusCode::BAD_REQUEST, it.to_string()))?
    {
        writer.write_all(&bytes).await.map_err(|error| failure(Error::Output(error)))?;
    }
    Ok(writer.commit().await.map_err(failure)?.to_string())
}

async fn fetch(State(store): State<Store>, Path(name): Path<String>) -> Result<Redirect, Failure> {
    let hash = store.resolve(&name).await.map_err(failure)?;
    Ok(Redirect::temporary(&format!("/files/blobs/{hash}")))
}

fn failure(error: Error) -> Failure {
    match error {
        Error::InvalidName(_) => (StatusCode::BAD_REQUEST, error.to_string()),
        Error::UnknownName(_) => (StatusCode::NOT_FOUND, error.to_string()),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "the store has failed".into()),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(&folder).await?;
    let app = Router::new()
        .route("/attachments/{name}", put(attach).get(fetch))
        .with_state(store.clone())
        .nest("/files", Server::new(Arc::new(store)).router());

    let upload = Request::put("/attachments/note.txt").body(Body::from("hello, world"))?;
    assert_eq!(app.clone().oneshot(upload).await?.status(), StatusCode::OK);
    let link = Request::get("/attachments/note.txt").body(Body::empty())?;
    let link = app.clone().oneshot(link).await?.headers()["location"].to_str()?.to_owned();
    let read = Request::get(&link).header("range", "bytes=7-").body(Body::empty())?;
    let bytes = axum::body::to_bytes(app.clone().oneshot(read).await?.into_body(), 1024).await?;
    assert_eq!(bytes, "world");
    println!("note.txt is at {link}");

    if let Some(address) = std::env::args().nth(1) {
        println!("try: curl -T FILE http://{address}/attachments/");
        axum::serve(tokio::net::TcpListener::bind(address).await?, app).await?;
    }
    Ok(())
}
