//! Readers that pause or are slow, and many that come at once.

use crate::*;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// A connection whose response has begun.
async fn downloading(server: Server, hash: Hash) -> TcpStream {
    let mut socket = connect(start(server)).await;
    let request =
        format!("GET /blobs/{hash} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_u8().await.unwrap();
    socket
}

async fn received_after_a_pause(configure: fn(Server) -> Server) -> u64 {
    let (server, hash, _file) = serving();
    let mut socket = downloading(configure(server), hash).await;
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(86_400)).await;
    tokio::time::resume();
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.unwrap()
}

#[tokio::test]
async fn only_a_players_gateway_waits_for_it() {
    assert!(received_after_a_pause(Server::for_player).await > LEN);
    assert!(received_after_a_pause(|server| server).await < LEN);
}

#[tokio::test]
async fn a_steady_reader_at_16_kb_a_second_is_not_stalled() {
    let (server, hash, _file) = serving();
    let mut socket = downloading(server, hash).await;
    // While a blocking task runs, the clock moves only when it is told to.
    let (_running, ended) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || ended.recv());
    tokio::time::pause();
    for _ in 0..600 {
        socket.read_exact(&mut [0; 16_000]).await.unwrap();
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    let rest = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.unwrap();
    assert!(600 * 16_000 + rest > LEN);
}

/// Other systems cap the queue at about the length that is too short.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn connections_queue_up_while_the_server_is_busy() {
    let (server, hash, _file) = serving();
    let address = downloading(server, hash).await.peer_addr().unwrap();
    // This blocks the server's only thread, so it accepts none of them.
    for _ in 0..1200 {
        std::net::TcpStream::connect_timeout(&address, Duration::from_secs(20)).unwrap();
    }
}
