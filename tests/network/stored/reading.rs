//! Stored pins and caches.

use super::*;
use baostream_harness::Host;
use sha2::{Digest, Sha256};

#[test]
fn a_pin_gives_its_folder_and_a_range_and_refuses_a_changed_file() {
    for program in RELEASES_WITH_PINS.map(copy_of) {
        let host = Host::site(program.path("pinned"), |_, _| {});
        let pinned = feed(&program, "earlier.feed").hash();
        let pin = format!("{}/v1.pin", host.origin());
        program.ok(&words(&format!("get -r {pin} --hash {pinned} -o app")));
        assert_eq!(contents(&program.path("app")), v1());

        let range = format!("get {pin}/large --hash {pinned} --range 70000- -o -");
        assert!(program.ok(&words(&range)) == old_large()[70_000..]);

        let mut changed = old_large();
        changed[72_000] ^= 1;
        program.write("pinned/v1/large", changed);
        program.fails(3, &words(&range));
    }
}

#[test]
fn a_cache_gives_a_file_by_its_checksum_and_a_folder_with_no_host() {
    for program in RELEASES_WITH_PINS.map(copy_of) {
        let host = Host::site(program.path("nothing"), |_, _| {});
        let get = format!("get {}/ --store cache --offline", host.origin());

        let checksum = data_encoding::HEXLOWER.encode(&Sha256::digest(old_large()));
        program.ok(&words(&format!("{get} --checksum sha256:{checksum} -o large")));
        assert!(program.read("large") == old_large());

        let latest = feed(&program, "site/feeds/stable");
        program.ok(&words(&format!("{get} -r --hash {} -o app", latest.hash())));
        assert_eq!(contents(&program.path("app")), v2());
        assert!(host.requests().is_empty());
    }
}
