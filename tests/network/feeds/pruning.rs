//! `prune`, and live publishers that clean up after themselves.

use super::place::Place;
use super::*;

fn is_whole(place: &Place, folder: &str) -> bool {
    let line = format!("audit -r {}/ --hash {} --all", place.url, hash_of(place.program, folder));
    place.program.run(&words(&line)).status.success()
}

fn has(place: &Place, bytes: &[u8]) -> bool {
    fetch(&format!("{}/blobs/{}", place.url, hash(bytes))).status() == 200
}

pub fn keeps_all_that_is_needed(place: &Place) {
    let program = place.program;
    let prune = |rest: &str| place.run(0, format!("prune {} {rest}", place.out).trim());
    let plainly = |path: &str| place.run(0, &place.publish.replace("PATH", path));
    // These are published for their own sake, before and after a feed has the same bytes.
    program.write("before", "v1");
    plainly("before");
    for number in 1..=5 {
        place.run(
            0,
            &place.publishing(&write_release(program, number), "--feed stable --from last:1"),
        );
    }
    place.run(0, &place.publishing("v3", "--feed lts"));
    plainly("v2/only-v2");

    for rest in ["", "--older-than 1h", "--keep 5", "--keep 1 --older-than 1h"] {
        assert!(prune(rest).contains("removed 0 blobs"), "{rest}");
    }
    let planned = prune("--keep 2 --dry-run");
    assert!(is_whole(place, "v1"));
    assert_eq!(prune("--keep 2"), planned.replace("would remove", "removed"));
    assert!(
        planned.contains("remove 4 blobs") && planned.contains(&hash_of(program, "v2")),
        "{planned}"
    );
    assert_eq!(
        ["v1", "v2", "v3", "v4", "v5"].map(|it| is_whole(place, it)),
        [false, false, true, true, true]
    );
    assert!(has(place, b"v1") && has(place, b"v2") && !has(place, &program.read("v1/large")));

    assert!(prune("--keep 1 --all").contains("removed 5 blobs"));
    assert!(!has(place, b"v1") && is_whole(place, "v3") && is_whole(place, "v5"));
    let message =
        place.run(0, &place.publishing(&write_release(program, 6), "--feed stable --from last:3"));
    assert!(message.contains("no longer there"), "{message}");
    let set =
        format!("feed set stable {} --out {} --identity key", hash_of(program, "v4"), place.out);
    assert!(place.run(1, &set).contains("missing"));
}

/// Each release has bytes that the last but one had, and that a prune is about to remove.
pub fn is_safe_beside_a_publisher(place: &Place, rounds: usize) {
    let program = place.program;
    let folders = [1, 2].map(|number| write_release(program, number));
    place.run(0, &place.publishing("v2", "--feed stable"));
    std::thread::scope(|scope| {
        let publisher = scope.spawn(|| {
            for folder in folders.iter().cycle().take(rounds) {
                place.run(0, &place.publishing(folder, "--feed stable"));
                assert!(is_whole(place, folder));
            }
        });
        while !publisher.is_finished() {
            place.run(0, &format!("prune {} --keep 1 --all", place.out));
        }
    });
}

#[test]
fn a_prune_keeps_all_that_is_needed() {
    let program = with_keys(baostream!());
    keeps_all_that_is_needed(&Place::in_a_folder(&program, &host(&program, "site")));
}

#[test]
fn a_prune_is_safe_beside_a_publisher() {
    let program = with_keys(baostream!());
    is_safe_beside_a_publisher(&Place::in_a_folder(&program, &host(&program, "site")), 20);
}

#[test]
fn a_prune_deletes_nothing_where_it_cannot_tell_what_is_needed() {
    let program = with_keys(baostream!());
    write_release(&program, 1);
    program.ok(&words("publish v1 --out plain"));
    program.ok(&words("store add v1 --store store"));
    for (place, code, cause) in
        [("plain", 2, "no feed"), ("v1", 2, "not a site"), ("store", 1, "a store")]
    {
        let message = program.fails(code, &["prune", place, "--all"]);
        assert!(message.contains(cause), "{message}");
    }
    for folder in ["v1", &write_release(&program, 2)] {
        program.ok(&words(&format!("publish {folder} --out site --feed f --identity key")));
    }
    let listing = format!("blobs/{}", hash_of(&program, "v2"));
    for file in ["feeds/f", "feeds/f~history", &listing] {
        let path = format!("site/{file}");
        let whole = program.read(&path);
        for damage in [Some(flipped(&whole, 3)), None] {
            match damage {
                Some(bytes) => program.write(&path, bytes),
                None if file == listing => fs::remove_file(program.path(&path)).unwrap(),
                None => continue,
            }
            let count = files_under(&program.path("site/blobs")).len();
            assert!(!program.run(&words("prune site --keep 1 --all")).status.success(), "{file}");
            assert_eq!(files_under(&program.path("site/blobs")).len(), count);
        }
        program.write(&path, whole);
    }
}

#[cfg(unix)]
pub fn a_live_publisher_cleans_up(place: &Place) {
    let program = place.program;
    program.write("release/shared", "segment 0");
    place.run(0, &place.publishing("release", "--feed stable"));
    let segment = |number: usize| format!("segment {number}").into_bytes();
    fs::create_dir(program.path("live")).unwrap();
    let mut publisher =
        Job::of(&mut place.command(&place.publishing("live", "--feed live --follow")));
    let url = format!("{}/feeds/live", place.url);
    for number in 0..4 {
        program.write("next", segment(number));
        fs::rename(program.path("next"), program.path("live/segment")).unwrap();
        let named = || Some(Feed::parse(&fetch(&url).bytes().ok()?).ok()?.hash().to_string());
        eventually("it is signed", || named() == Some(hash_of(program, "live")));
        if number > 1 {
            // Not even a prune by hand takes what a player may still want.
            place.run(0, &format!("prune {} --keep 1", place.out));
            assert!(has(place, &segment(number - 1)));
        }
    }
    eventually("old states go", || !has(place, &segment(1)) && !has(place, &segment(2)));
    publisher.stop();
    assert!(is_whole(place, "live") && is_whole(place, "release"));
}

#[cfg(unix)]
#[test]
fn a_live_publisher_prunes_its_old_states_and_nothing_else() {
    let program = with_keys(baostream!());
    a_live_publisher_cleans_up(&Place::in_a_folder(&program, &host(&program, "site")));
    assert!(files_under(&program.path("site/records")).len() <= 5);
}

#[test]
fn a_lost_history_does_not_stop_the_prune_of_a_feed_with_one_release() {
    let program = with_keys(baostream!());
    let folder = write_release(&program, 1);
    program.ok(&words(&format!("publish {folder} --out site --feed f --identity key")));
    fs::remove_file(program.path("site/feeds/f~history")).unwrap();
    program.ok(&words("prune site"));
}

#[test]
fn a_prune_deletes_nothing_of_a_feed_whose_history_is_lost() {
    let program = with_keys(baostream!());
    for number in [1, 2] {
        let folder = write_release(&program, number);
        program.ok(&words(&format!("publish {folder} --out site --feed f --identity key")));
    }
    fs::remove_file(program.path("site/feeds/f~history")).unwrap();
    let old = program.path(format!("site/blobs/{}", hash_of(&program, "v1")));
    assert!(program.fails(1, &words("prune site")).contains("feeds/f~history is missing"));
    assert!(old.exists());
    program.ok(&words("feed renew f --out site --identity key"));
    program.ok(&words("prune site"));
    assert!(!old.exists());
}
