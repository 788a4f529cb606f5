//! Timing, memory and the table of results.

use baostream_harness::Program;
use std::fs::File;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::Instant;

/// What a figure is meant to reach.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// One contender's figures, a round each.
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }

    /// Turns seconds into `amount` per second.
    pub fn rate(&self, amount: f64) -> Self {
        Self(self.0.iter().map(|seconds| amount / seconds).collect())
    }
}

/// Runs the contenders in turn, once to warm up and then `rounds` times, so that
/// a noisy machine slows them alike. Each returns its own figure.
pub fn race<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> f64; N],
) -> [Samples; N] {
    let mut all = [(); N].map(|()| Samples(Vec::new()));
    for round in 0..=rounds {
        for (contender, samples) in contenders.iter_mut().zip(&mut all) {
            let figure = contender();
            samples.0.extend((round > 0).then_some(figure));
        }
    }
    all
}

/// The seconds that `work` takes. `check` sees its result, off the clock.
pub fn timed<T>(work: impl FnOnce() -> T, check: impl FnOnce(T)) -> f64 {
    let start = Instant::now();
    let result = std::hint::black_box(work());
    let seconds = start.elapsed().as_secs_f64();
    check(result);
    seconds
}

pub fn heading(suite: &str) {
    println!(
        "\n### {suite}\n\n| Work | Ours | Against | Theirs | Ratio (quartiles) | Target |\n|---|---|---|---|---|---|"
    );
}

/// Prints the ratio of the medians, and the quartiles of the rounds' own ratios.
pub fn compare(
    work: &str,
    unit: &str,
    ours: &Samples,
    against: &str,
    theirs: &Samples,
    target: Target,
) {
    let ratios = Samples(ours.0.iter().zip(&theirs.0).map(|(a, b)| a / b).collect());
    let ratio = ours.median() / theirs.median();
    let [ours, theirs, shown, low, high] =
        [ours.median(), theirs.median(), ratio, ratios.quantile(0.25), ratios.quantile(0.75)]
            .map(figure);
    let verdict = verdict(ratio, target);
    println!(
        "| {work} | {ours} {unit} | {against} | {theirs} {unit} | {shown} ({low}–{high}) | {verdict} |"
    );
}

/// Prints a figure that has no peer.
pub fn state(work: &str, unit: &str, value: f64, target: Target) {
    println!("| {work} | {} {unit} | | | | {} |", figure(value), verdict(value, target));
}

/// Three significant digits, or all of the whole part.
fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).max(0.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

fn verdict(value: f64, target: Target) -> String {
    let (sign, bound, met) = match target {
        Target::AtLeast(bound) => ('≥', bound, value >= bound),
        Target::AtMost(bound) => ('≤', bound, value <= bound),
        Target::None => return String::new(),
    };
    format!("{sign} {bound}: {}", if met { "met" } else { "**missed**" })
}

/// Writes `len` bytes that do not repeat to `name`, and returns their hash in hex.
pub fn large_file(program: &Program, name: &str, len: u64) -> String {
    let bytes = blake3::Hasher::new().update(name.as_bytes()).finalize_xof();
    let mut file = File::create(program.path(name)).unwrap();
    io::copy(&mut io::BufReader::with_capacity(1 << 20, bytes.take(len)), &mut file).unwrap();
    file.sync_all().unwrap();
    b3sum(program, name)
}

/// Reads a file into the page cache, from which an idle one may have been evicted.
pub fn warm(program: &Program, name: &str) {
    let mut file = io::BufReader::with_capacity(1 << 20, File::open(program.path(name)).unwrap());
    io::copy(&mut file, &mut io::sink()).unwrap();
}

/// The hash of a file, by the reference tool.
pub fn b3sum(program: &Program, name: &str) -> String {
    output(&mut program.other("b3sum", &["--no-names", name])).trim().to_owned()
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output(command: &mut Command) -> String {
    let output = command
        .stderr(Stdio::piped())
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs baostream under GNU time, and returns its standard output and its peak
/// resident memory in MiB.
pub fn peak_memory(program: &Program, args: &[&str]) -> (String, f64) {
    let time = ["-f", "%M", "-o", "peak-memory", env!("CARGO_BIN_EXE_baostream")];
    let stdout = output(program.other("/usr/bin/time", &time).args(args));
    let kib: f64 = String::from_utf8(program.read("peak-memory")).unwrap().trim().parse().unwrap();
    (stdout, kib / 1024.0)
}

/// The peak resident memory, in MiB, of a process that is still running.
pub fn peak_memory_of(process: &std::process::Child) -> f64 {
    memory_of(process, "VmHWM:")
}

/// One of the figures for memory in a process's status, in MiB.
pub fn memory_of(process: &std::process::Child, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    kib.unwrap().parse::<f64>().unwrap() / 1024.0
}
