//! Serves the releases that the set-up keeps, as `/<upstream host>/<path>`.

use axum::{
    body::Body,
    http::{StatusCode, Uri, header::CONTENT_LENGTH},
};
use tokio::{fs::File, net::TcpListener};
use tokio_util::io::ReaderStream;

use crate::server::Lab;

pub fn serve(lab: &'static Lab, listener: TcpListener) {
    let download = move |uri: Uri| async move {
        let path = lab.settings.cache.join("mirror").join(uri.path().trim_start_matches('/'));
        if uri.path().contains("..") || !path.is_file() {
            return Err(StatusCode::NOT_FOUND);
        }
        let file = File::open(path).await.or(Err(StatusCode::NOT_FOUND))?;
        let length = file.metadata().await.or(Err(StatusCode::NOT_FOUND))?.len();
        Ok(([(CONTENT_LENGTH, length)], Body::from_stream(ReaderStream::with_capacity(file, 1 << 20))))
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(axum::routing::get(download))).into_future());
}
