//! What tells rows apart, and their order.

use super::*;
use crate::team::Team;

#[test]
fn pushes_of_one_name_show_their_time_and_uploader_and_sort_by_time() {
    let team = Team::on_disk();
    let server = team.serve(&[]);
    let now = || humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    let mut spans = Vec::new();
    for user in ["bob", "ann"] {
        // A store may keep times in whole seconds.
        let last_end = spans.last().map(|(_, end)| end);
        baostream_harness::eventually("the next second", || Some(&now()) > last_end);
        let start = now();
        team.program.write("dist/a.txt", user);
        team.push(user, "dist", &server.url);
        spans.push((start, now()));
    }
    let oldest_first = rows(&format!("{}?sort=time&order=asc", server.url));
    assert_eq!(oldest_first.len(), 2);
    for ((row, (start, end)), user) in oldest_first.iter().zip(&spans).zip(["bob", "ann"]) {
        let time = between(row, "datetime=\"", "\"")[0];
        assert!((&**start..=&**end).contains(&time), "{time} is not from {start} to {end}");
        assert!(row.contains(&format!("by <bdi>{user}</bdi>")), "{row}");
    }
    let newest_first = [&*oldest_first[1], &*oldest_first[0]];
    assert_eq!(rows(&link_before(&server.url, ">Time<")), newest_first);
    assert_eq!(rows(&server.url), newest_first);
    let found = rows(&format!("{}?q=a.txt", server.url));
    assert!(found[0].contains(">ann<") && found[1].contains(">bob<"), "{found:?}");
}

#[cfg(unix)]
#[test]
fn a_version_for_a_name_keeps_the_files_own_name_and_type() {
    let program = baostream!();
    program.write("in/film.mp4", "film");
    program.write("in/v2.0", "plain");
    program.ok(&["store", "add", "in/film.mp4", "--name", "v1.2.3", "--store", "store"]);
    program.ok(&["store", "add", "in/v2.0", "--store", "store"]);
    let server = program.serve(&["--store", "store"]);
    assert_eq!(names(&server.url), ["film.mp4", "v1.2.3", "v2.0"]);
    let rows = rows(&server.url);
    let kinds = Vec::from_iter(rows.iter().map(|row| between(row, "\"kind\">", "<")[0]));
    assert_eq!(kinds, ["MP4 video", "MP4 video", "File"]);
    assert_eq!(between(&rows[1], "<bdi>", "</bdi>"), ["v1.2.3", "film.mp4"]);
    run_command(&program, &rows[1]);
    assert_eq!(program.read("film.mp4"), b"film");
}

#[test]
fn the_headings_sort_both_ways_and_pages_keep_the_order() {
    let program = baostream!();
    for (path, size) in [("a", 20), ("b", 1), ("c", 300), ("sub/x", 15), ("sub/y", 15)] {
        program.write(format!("site/{path}"), data(size));
    }
    let server = program.serve(&["site"]);
    let site = visit(&server.url).url().to_string();
    assert_eq!(names(&site), ["sub", "a", "b", "c"]);
    assert_eq!(names(&link_before(&site, ">Name<")), ["sub", "c", "b", "a"]);
    let by_size = link_before(&site, ">Size<");
    assert_eq!(names(&by_size), ["c", "sub", "a", "b"]);
    assert_eq!(names(&link_before(&by_size, ">Size<")), ["b", "a", "sub", "c"]);
    assert_eq!(names(&link_before(&by_size, ">Name<")), ["sub", "a", "b", "c"]);
    assert_eq!(names(&link_before(&format!("{by_size}&limit=2"), "rel=\"next\"")), ["a", "b"]);
    assert_eq!(visit(&format!("{site}?sort=colour")).status(), 400);
}
