//! A stored feed whose keys are certified, with its history and its site's records.

use super::*;
use baostream_harness::Host;
use std::fs;

#[test]
fn a_reader_refuses_a_key_whose_serial_is_below_the_one_it_remembers() {
    for program in RELEASES_WITH_PINS.map(copy_of) {
        program.write("forged", "from the stolen key");
        program.ok(&words("publish forged --out thief --feed daily --identity signing1"));
        fs::remove_dir_all(program.path("state")).unwrap();
        fs::rename(program.path("certified-reader"), program.path("state")).unwrap();
        let get = |host: &Host| format!("get {}/feeds/daily --signer key.pub -o -", host.origin());

        let thief = Host::site(program.path("thief"), |_, _| {});
        let message = program.fails(3, &words(&format!("{} --retries 0", get(&thief))));
        assert!(message.contains("serial"), "{message}");

        let site = Host::site(program.path("certified"), |_, _| {});
        assert!(program.ok(&words(&get(&site))) == text("shared", 10));
    }
}

#[test]
fn a_site_knows_its_releases_and_prunes_only_the_old_one() {
    for program in RELEASES_WITH_PINS.map(copy_of) {
        let [old, new] = ["admins", "shared"].map(|name| hash(&text(name, 10)).to_string());
        let shown = program.text(&words("feed show certified/feeds/daily --signer key.pub"));
        assert!(shown.contains(&old) && shown.contains(&new), "{shown}");

        program.ok(&words("prune certified --keep 1"));
        let blobs = program.path("certified/blobs");
        assert!(!blobs.join(old).exists() && blobs.join(new).exists());
    }
}
