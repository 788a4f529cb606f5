//! Benchmarks of `serve`.

use crate::measure::{
    Samples, Target, compare, large_file, output, peak_memory_of, race, state, timed, warm,
};
use baostream_encoding::{Decoder, Params, Ranges, ReadAt};
use baostream_harness::{Nginx, Program, Running, baostream};
use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;

pub const SUITES: &[crate::Suite] = &[
    ("serve-ranges", ranges),
    ("serve-tls", tls),
    ("serve-cold", cold),
    ("serve-seek", seek),
    ("serve-streams", streams),
    ("serve-stalled", stalled),
];

const GIB: u64 = 1 << 30;
const RANGE: u64 = 64 << 10;

/// wrk's script: random ranges at multiples of a step, in the query or in a header.
const SCRIPT: &str = r#"
function init(args)
  size, step, as_query = tonumber(args[1]), tonumber(args[2]), args[3] == "query"
  math.randomseed(tonumber(args[4]))
end
function request()
  local start = math.random(0, (size - 65536) / step) * step
  local range = string.format("bytes=%d-%d", start, start + 65535)
  if as_query then return wrk.format(nil, wrk.path .. "?" .. range) end
  return wrk.format(nil, nil, { Range = range })
end
function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  io.write(summary.requests, " ", summary.duration, " ", summary.bytes, " ", latency:percentile(99), " ", errors, "\n")
end"#;

/// Asks for random ranges of a blob of `size` bytes over `connections`, for three seconds.
/// Returns the requests per second, and the 99th percentile in milliseconds.
fn load(program: &Program, url: &str, connections: u32, size: u64, step: u64) -> (f64, f64) {
    let form = if url.contains("/slices/") { "query" } else { "header" };
    let seed = fastrand::u32(..);
    let args =
        format!("-t1 -c{connections} -d3s -s script.lua {url} -- {size} {step} {form} {seed}");
    let report = output(&mut program.other("wrk", &Vec::from_iter(args.split(' '))));
    let figures: Vec<f64> =
        report.lines().last().unwrap().split(' ').map(|figure| figure.parse().unwrap()).collect();
    let [requests, micros, bytes, p99, errors] = figures[..] else { panic!("{report}") };
    assert!(errors == 0.0 && (1.0..1.1).contains(&(bytes / requests / RANGE as f64)), "{report}");
    (requests / micros * 1e6, p99 / 1e3)
}

/// Runs `load` on each URL in turn, for five rounds. Returns each one's rates and percentiles.
fn race_loads<const N: usize>(
    urls: [&str; N],
    load: impl Fn(&str) -> (f64, f64),
) -> [(Samples, Samples); N] {
    let mut all = urls.map(|_| (Samples(Vec::new()), Samples(Vec::new())));
    for round in 0..=5 {
        for (url, (rates, tails)) in urls.iter().zip(&mut all) {
            let (rate, tail) = load(url);
            // The first round warms up.
            if round > 0 {
                rates.0.push(rate);
                tails.0.push(tail);
            }
        }
    }
    all
}

/// Fetches a slice, and checks it against the hash and the file.
fn slice(http: &reqwest::blocking::Client, url: &str, file: &File, start: u64, len: u64) -> f64 {
    let fetch = || {
        http.get(format!("{url}?bytes={start}-{}", start + len - 1))
            .send()
            .unwrap()
            .bytes()
            .unwrap()
    };
    timed(fetch, |slice| {
        let (hash, mut bytes, mut expected) =
            (url[url.len() - 64..].parse().unwrap(), Vec::new(), vec![0; len as usize]);
        Decoder::slice(Params::default(), hash, &Ranges::span(start, len), &slice[..])
            .read_to_end(&mut bytes)
            .unwrap();
        file.read_exact_at(start, &mut expected).unwrap();
        assert!(bytes == expected);
    })
}

fn client() -> reqwest::blocking::Client {
    let builder = reqwest::blocking::Client::builder().no_proxy();
    builder.tls_danger_accept_invalid_certs(true).build().unwrap()
}

/// A folder with wrk's script and a file `blob` of 1 GiB, and that file's hash.
fn prepare() -> (Program, String) {
    let program = baostream!();
    program.write("script.lua", SCRIPT);
    let hash = large_file(&program, "blob", GIB);
    (program, hash)
}

/// nginx with a listening socket for each worker. `settings` go on from its `listen`.
fn nginx(program: &Program, settings: &str) -> Nginx {
    let root = program.path("");
    Nginx::start(|port| {
        format!(
            "keepalive_requests 10000000; open_file_cache max=1000;
             server {{ root {root:?}; listen 127.0.0.1:{port} reuseport {settings} }}"
        )
    })
}

/// Loads `url` with `blob` in the page cache, and then checks a slice from `slices`.
fn load_warm(program: &Program, url: &str, slices: &str, step: u64) -> (f64, f64) {
    warm(program, "blob");
    let figures = load(program, url, 64, GIB, step);
    let file = File::open(program.path("blob")).unwrap();
    slice(&client(), slices, &file, fastrand::u64(..GIB - RANGE), RANGE);
    figures
}

fn ranges() {
    let (program, hash) = prepare();
    let (server, nginx) =
        (program.serve(&["blob", "--no-access-log"]), nginx(&program, "; sendfile on;"));
    let (ours, theirs) =
        (format!("{}/slices/{hash}", server.origin()), format!("{}/blob", nginx.origin));
    for (place, step, target) in
        [("at multiples of 64 KiB", RANGE, 0.85), ("at any offset", 1, 0.8)]
    {
        let [slices, blobs, plain] =
            race_loads([&ours, &server.url, &theirs], |url| load_warm(&program, url, &ours, step));
        let work = format!("64 KiB slices with proofs, {place}");
        compare(&work, "/s", &slices.0, "nginx, plain ranges", &plain.0, Target::AtLeast(target));
        compare("Their 99th percentile", "ms", &slices.1, "nginx", &plain.1, Target::AtMost(1.4));
        let work = format!("64 KiB ranges verified by the server, {place}");
        compare(&work, "/s", &blobs.0, "nginx", &plain.0, Target::AtLeast(0.7));
    }
}

/// Both speak TLS 1.3, with the cipher that wrk prefers.
fn tls() {
    let (program, hash) = prepare();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    program.write("cert.pem", identity.cert.pem());
    program.write("key.pem", identity.signing_key.serialize_pem());
    let server = program.serve(&[
        "blob",
        "--no-access-log",
        "--tls-cert",
        "cert.pem",
        "--tls-key",
        "key.pem",
    ]);
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| program.path(name));
    let settings = format!(
        "ssl; ssl_protocols TLSv1.3; ssl_certificate {cert:?}; ssl_certificate_key {key:?};
         output_buffers 1 128k; ssl_buffer_size 128k;"
    );
    let nginx = nginx(&program, &settings);
    let ours = format!("{}/slices/{hash}", server.origin());
    let theirs = format!("{}/blob", nginx.origin.replace("http:", "https:"));
    for (place, step, target) in
        [("at multiples of 64 KiB", RANGE, 1.05), ("at any offset", 1, 1.0)]
    {
        let [slices, plain] =
            race_loads([&ours, &theirs], |url| load_warm(&program, url, &ours, step));
        let work = format!("64 KiB slices over TLS, {place}");
        compare(&work, "/s", &slices.0, "nginx over TLS", &plain.0, Target::AtLeast(target));
    }
}

/// 32 clients read a blob in the page cache, while 32 others read one that must come from disk.
fn cold() {
    const LEN: u64 = 8 * GIB;
    let (program, hot_hash) = prepare();
    let cold_hash = large_file(&program, "cold", LEN);
    let server = program.serve(&["blob", "cold", "--no-access-log"]);
    let nginx = nginx(&program, "; sendfile on; aio threads;");
    let ours = format!("{}/slices/{hot_hash}", server.origin());
    let theirs = format!("{}/blob", nginx.origin);
    let [ours, theirs] = race_loads([&ours, &theirs], |hot| {
        let cold = hot.replace(&hot_hash, &cold_hash).replace("/blob", "/cold");
        warm(&program, "blob");
        output(&mut program.other("dd", &["if=cold", "iflag=nocache", "count=0"]));
        std::thread::scope(|scope| {
            let cold = scope.spawn(|| load(&program, &cold, 32, LEN, RANGE));
            let (_, hot_tail) = load(&program, hot, 32, GIB, RANGE);
            (cold.join().unwrap().0, hot_tail)
        })
    });
    let (work, peer) = ("The hot clients' 99th percentile", "nginx with a thread pool");
    compare(work, "ms", &ours.1, peer, &theirs.1, Target::AtMost(1.3));
    compare("The cold clients' slices", "/s", &ours.0, peer, &theirs.0, Target::None);
}

fn seek() {
    let program = baostream!();
    let sizes = [("large", 10 * GIB), ("small", GIB)];
    let hashes = sizes.map(|(name, len)| large_file(&program, name, len));
    let server = program.serve(&["large", "small", "--no-access-log"]);
    let http = client();
    let [mut large, mut small] = [0, 1].map(|index| {
        let ((name, len), http) = (sizes[index], &http);
        let (url, file) = (
            format!("{}/slices/{}", server.origin(), hashes[index]),
            File::open(program.path(name)).unwrap(),
        );
        move || slice(http, &url, &file, fastrand::u64(..len / 1024) * 1024, 1024) * 1e6
    });
    sizes.iter().for_each(|(name, _)| warm(&program, name));
    let [large, small] = race(5000, [&mut large, &mut small]);
    compare(
        "A random 1 KiB slice from 10 GiB, warm",
        "µs",
        &large,
        "the same from 1 GiB",
        &small,
        Target::AtMost(1.3),
    );
}

/// Asks for all of a blob, and reads nothing yet.
fn start_stream(server: &Running, hash: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server.origin().trim_start_matches("http://")).unwrap();
    let request =
        format!("GET /blobs/{hash} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

/// More readers stall than the memory budget has room for.
fn stalled() {
    const LEN: u64 = 64 << 20;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let program = baostream!();
    let hash = large_file(&program, "blob", LEN);
    let server = program.serve(&["blob", "--no-access-log"]);
    let _stalled: Vec<TcpStream> = (0..2000).map(|_| start_stream(&server, &hash)).collect();
    // Time for the server to fill their sockets.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let url = format!("{}/slices/{hash}", server.origin());
    let file = File::open(program.path("blob")).unwrap();
    let times = (0..20).map(|_| slice(&client(), &url, &file, fastrand::u64(..LEN - RANGE), RANGE));
    let slowest = times.fold(0.0, f64::max);
    let work = "The slowest of 20 reads of 64 KiB, beside 2,000 stalled readers";
    state(work, "ms", slowest * 1e3, Target::AtMost(500.0));
    state("The server's peak memory", "MiB", peak_memory_of(&server.child), Target::None);
}

/// Half of the streams stall while the others are read to the end. Then they resume.
fn streams() {
    const LEN: u64 = 16 << 20;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let program = baostream!();
    let hash = large_file(&program, "blob", LEN);
    let server = program.serve(&["blob", "--no-access-log"]);
    let open = |_| start_stream(&server, &hash);
    let is_right = |socket: &TcpStream| {
        let mut response = std::io::BufReader::new(socket);
        std::io::BufRead::lines(&mut response).map_while(Result::ok).find(String::is_empty);
        blake3::Hasher::new()
            .update_reader(response)
            .is_ok_and(|hasher| hasher.finalize().to_string() == hash)
    };
    let sockets: Vec<TcpStream> = (0..1000).map(open).collect();
    let errors = sockets.chunks(500).map(|half| {
        std::thread::scope(|scope| {
            let readers: Vec<_> =
                half.iter().map(|socket| scope.spawn(|| is_right(socket))).collect();
            readers
                .into_iter()
                .map(|reader| reader.join().unwrap())
                .filter(|is_right| !is_right)
                .count()
        })
    });
    state(
        "Errors in 1,000 streams at once, half of them stalled",
        "",
        errors.sum::<usize>() as f64,
        Target::AtMost(0.0),
    );
    state("The server's peak memory", "MiB", peak_memory_of(&server.child), Target::AtMost(512.0));
}
