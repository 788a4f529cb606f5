//! Two releases of real software, from Debian or PyPI.

use super::peers::shell;
use baostream_harness::Program;

pub enum Releases {
    /// The two newest versions of a package that apt knows.
    Debian(&'static str),
    Wheel(&'static str, [&'static str; 2]),
}

impl Releases {
    /// Makes the folders `old` and `new`, and `old.tar` and `new.tar`. Returns what they are.
    pub fn fetch(&self, program: &Program) -> String {
        let (name, versions) = match *self {
            Self::Debian(name) => (name, newest(program, name)),
            Self::Wheel(name, versions) => (name, versions.map(String::from)),
        };
        for (side, version) in ["old", "new"].into_iter().zip(&versions) {
            let script = match self {
                Self::Debian(_) => format!(
                    "apt-get download -q '{name}={version}'
                     dpkg-deb --fsys-tarfile *.deb > {side}.tar
                     rm *.deb; mkdir {side}; tar xf {side}.tar -C {side}"
                ),
                Self::Wheel(..) => format!(
                    "pip download --no-deps --only-binary :all: --python-version 3.12 \
                         --platform manylinux2014_x86_64 {name}=={version}
                     python3 -m zipfile -e *.whl {side}; rm *.whl
                     tar cf {side}.tar --sort=name --mtime=@0 --owner=0 --group=0 -C {side} ."
                ),
            };
            // Unlike the contenders, these need the user's proxies.
            let mut command = std::process::Command::new("sh");
            crate::measure::output(command.args(["-ec", &script]).current_dir(program.path("")));
        }
        format!("{name} {} to {}", versions[0], versions[1])
    }
}

fn newest(program: &Program, name: &str) -> [String; 2] {
    let script = format!("apt-cache madison {name} | cut -d'|' -f2 | uniq");
    match Vec::from_iter(shell(program, &script).split_whitespace())[..] {
        [new, old, ..] => [old.into(), new.into()],
        _ => panic!("apt must know two versions of {name}: add Debian's security archive"),
    }
}
