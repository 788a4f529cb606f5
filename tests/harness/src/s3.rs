//! A real S3 server: `minio`, with `curl` to sign the requests that set it up.

use crate::free_port;
use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const USER: &str = "baostream-test";
const PASSWORD: &str = "not-a-real-secret";

/// A running S3 server.
///
/// ```ignore
/// let s3 = S3::start();
/// let location = s3.make_bucket("videos"); // s3://videos
/// s3.make_public("videos");                // at {s3.origin}/videos/
/// baostream.command(&["store", "ls", "--store", &location]).envs(s3.env());
/// ```
pub struct S3 {
    /// Its scheme, host and port.
    pub origin: String,
    child: Child,
    folder: tempfile::TempDir,
}

impl S3 {
    /// Starts one with no buckets.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let origin = format!("http://127.0.0.1:{}", free_port());
        let mut s3 = Self { child: spawn(&origin, &folder), origin, folder };
        s3.wait_until_ready();
        s3
    }

    /// Makes a bucket, and returns its location as `s3://BUCKET`.
    pub fn make_bucket(&self, bucket: &str) -> String {
        self.request("PUT", bucket, b"");
        format!("s3://{bucket}")
    }

    /// Lets anyone read a bucket's objects, at `ORIGIN/BUCKET/KEY`.
    pub fn make_public(&self, bucket: &str) {
        let policy = format!(
            r#"{{"Version":"2012-10-17","Statement":[{{"Effect":"Allow","Principal":{{"AWS":["*"]}},
                "Action":["s3:GetObject"],"Resource":["arn:aws:s3:::{bucket}/*"]}}]}}"#
        );
        self.request("PUT", &format!("{bucket}?policy="), policy.as_bytes());
    }

    /// Has a bucket keep every version of its objects.
    pub fn keep_versions(&self, bucket: &str) {
        let setting = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
        self.request("PUT", &format!("{bucket}?versioning="), setting.as_bytes());
    }

    /// The environment in which baostream uses this server.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        Self::env_at(&self.origin)
    }

    /// As [`S3::env`], through a proxy on loopback.
    pub fn env_at(origin: &str) -> Vec<(&'static str, String)> {
        assert!(origin.starts_with("http://127.0.0.1:"), "{origin} is not on loopback");
        let variables = [
            ("AWS_ENDPOINT_URL", origin),
            ("AWS_ENDPOINT_URL_S3", origin),
            ("AWS_ACCESS_KEY_ID", USER),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD),
            ("AWS_REGION", "us-east-1"),
        ];
        variables.map(|(name, value)| (name, value.to_owned())).into()
    }

    /// Makes a signed request for `BUCKET/KEY?QUERY`, which must succeed, and
    /// returns the answer's body.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &[u8]) -> Vec<u8> {
        let output = self.curl(method, path, body);
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        assert!(output.status.success(), "{method} {path}: {stderr} {stdout}");
        output.stdout
    }

    /// The first thousand keys in a bucket.
    pub fn keys(&self, bucket: &str) -> Vec<String> {
        let list = String::from_utf8(self.request("GET", bucket, b"")).unwrap();
        list.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
    }

    /// Kills it, so that its port refuses connections. Its buckets stay.
    pub fn stop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// Starts it again, on the same port and with the same buckets.
    pub fn restart(&mut self) {
        self.stop();
        self.child = spawn(&self.origin, &self.folder);
        self.wait_until_ready();
    }

    /// It opens its port well before it takes requests.
    fn wait_until_ready(&mut self) {
        for _ in 0..1200 {
            if self.curl("GET", "", b"").status.success() {
                return;
            } else if self.child.try_wait().unwrap().is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        panic!(
            "minio did not start: {}",
            fs::read_to_string(self.folder.path().join("log")).unwrap()
        );
    }

    fn curl(&self, method: &str, path: &str, body: &[u8]) -> std::process::Output {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, body).unwrap();
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sS", "--fail-with-body", "--noproxy", "*", "-X", method]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &format!("{USER}:{PASSWORD}")]);
        let digest = if body.is_empty() { SHA256_OF_NOTHING } else { "UNSIGNED-PAYLOAD" };
        curl.args(["-H", &format!("x-amz-content-sha256: {digest}")]);
        if method == "PUT" {
            curl.args(["-H", "Content-Type: application/octet-stream"]);
            curl.arg("--data-binary").arg(format!("@{}", file.path().display()));
        }
        curl.arg(format!("{}/{path}", self.origin)).output().expect("curl is installed")
    }
}

const SHA256_OF_NOTHING: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

fn spawn(origin: &str, folder: &tempfile::TempDir) -> Child {
    let log = File::create(folder.path().join("log")).unwrap();
    let mut minio = Command::new("minio");
    minio
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("HOME", folder.path());
    minio.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
    minio
        .envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|name| (name, "off")));
    minio.args(["server", "--quiet", "--address", origin.trim_start_matches("http://")]);
    minio.arg(folder.path().join("data")).stdin(Stdio::null());
    minio.stdout(log.try_clone().unwrap()).stderr(log).spawn().expect("minio is installed")
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.stop();
    }
}
