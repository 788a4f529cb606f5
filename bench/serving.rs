//! Benchmarks of `serve`.

use crate::measure::{
    Samples, Target, compare, large_file, output, peak_memory_of, race, state, timed, warm,
};
use baostream_encoding::{Decoder, Params, Ranges, ReadAt};
use baostream_harness::{Nginx, Program, baostream};
use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;

pub const SUITES: &[crate::Suite] =
    &[("serve-ranges", ranges), ("serve-seek", seek), ("serve-streams", streams)];

const GIB: u64 = 1 << 30;
const RANGE: u64 = 64 << 10;

/// wrk's script: random ranges at multiples of a step, in the query or in a header.
const SCRIPT: &str = r#"
function init(args) step, as_query = tonumber(args[1]), args[2] == "query" end
function request()
  local start = math.random(0, (2^30 - 65536) / step) * step
  local range = string.format("bytes=%d-%d", start, start + 65535)
  if as_query then return wrk.format(nil, wrk.path .. "?" .. range) end
  return wrk.format(nil, nil, { Range = range })
end
function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  io.write(summary.requests, " ", summary.duration, " ", summary.bytes, " ", latency:percentile(99), " ", errors, "\n")
end"#;

/// Requests per second, and the 99th percentile in milliseconds.
fn load(program: &Program, url: &str, step: u64) -> (f64, f64) {
    warm(program, "blob");
    let form = if url.contains("/slices/") { "query" } else { "header" };
    let args = ["-t1", "-c64", "-d3s", "-s", "script.lua", url, "--", &step.to_string(), form];
    let report = output(&mut program.other("wrk", &args));
    let figures: Vec<f64> =
        report.lines().last().unwrap().split(' ').map(|figure| figure.parse().unwrap()).collect();
    let [requests, micros, bytes, p99, errors] = figures[..] else { panic!("{report}") };
    assert!(errors == 0.0 && (1.0..1.1).contains(&(bytes / requests / RANGE as f64)), "{report}");
    (requests / micros * 1e6, p99 / 1e3)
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

fn ranges() {
    let program = baostream!();
    let hash = large_file(&program, "blob", GIB);
    program.write("script.lua", SCRIPT);
    let (server, nginx) =
        (program.serve(&["blob", "--no-access-log"]), Nginx::serving(&program.path(""), ""));
    let urls = [
        format!("{}/slices/{hash}", server.origin()),
        server.url.clone(),
        format!("{}/blob", nginx.origin),
    ];
    let (http, file) = (
        reqwest::blocking::Client::builder().no_proxy().build().unwrap(),
        File::open(program.path("blob")).unwrap(),
    );
    for (place, step) in [("at multiples of 64 KiB", RANGE), ("at any offset", 1)] {
        let mut tails = [(); 3].map(|()| Samples(Vec::new()));
        let mut runs: Vec<_> = (urls.iter().zip(&mut tails))
            .map(|(url, tail)| {
                || {
                    let (rate, p99) = load(&program, url, step);
                    tail.0.push(p99);
                    slice(&http, &urls[0], &file, fastrand::u64(..GIB - RANGE), RANGE);
                    rate
                }
            })
            .collect();
        let [a, b, c] = &mut runs[..] else { unreachable!() };
        let [slices, blobs, plain] = race(5, [a, b, c]);
        tails.iter_mut().for_each(|tail| _ = tail.0.remove(0));
        compare(
            &format!("64 KiB slices with proofs, {place}"),
            "/s",
            &slices,
            "nginx, plain ranges",
            &plain,
            Target::AtLeast(0.7),
        );
        compare("Their 99th percentile", "ms", &tails[0], "nginx", &tails[2], Target::AtMost(2.0));
        compare(
            &format!("64 KiB ranges verified by the server, {place}"),
            "/s",
            &blobs,
            "nginx",
            &plain,
            Target::AtLeast(0.5),
        );
    }
}

fn seek() {
    let program = baostream!();
    let sizes = [("large", 10 * GIB), ("small", GIB)];
    let hashes = sizes.map(|(name, len)| large_file(&program, name, len));
    let server = program.serve(&["large", "small", "--no-access-log"]);
    let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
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

/// Half of the streams stall while the others are read to the end. Then they resume.
fn streams() {
    const LEN: u64 = 16 << 20;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let program = baostream!();
    let hash = large_file(&program, "blob", LEN);
    let server = program.serve(&["blob", "--no-access-log"]);
    let open = |_| {
        let mut socket = TcpStream::connect(server.origin().trim_start_matches("http://")).unwrap();
        write!(
            socket,
            "GET /blobs/{hash} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
        )
        .unwrap();
        socket
    };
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
