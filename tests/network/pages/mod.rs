//! The server's pages: the file browser, and errors as a browser gets them.

mod printed_urls;
mod rows;
#[cfg(unix)]
mod search;

use crate::prefixes::private_playlist;
use crate::*;
use baostream_harness::hash;

pub fn visit(url: &str) -> Response {
    request("GET", url).header("accept", "text/html,*/*;q=0.8").send().unwrap()
}

/// What lies between each `start` and the next `end`.
pub fn between<'a>(page: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    page.split(start).skip(1).map(|rest| rest.split(end).next().unwrap()).collect()
}

/// A page's rows, as HTML.
pub fn rows(url: &str) -> Vec<String> {
    let page = visit(url).text().unwrap();
    let rows = between(&page, "<li", "</li>").into_iter().filter(|row| row.contains("\"kind\""));
    rows.map(str::to_owned).collect()
}

/// The names of a page's rows, as HTML.
pub fn names(url: &str) -> Vec<String> {
    rows(url).iter().map(|row| between(row, "<bdi>", "</bdi>")[0].to_owned()).collect()
}

/// Runs the first command that `html` offers to copy, in a shell.
#[track_caller]
pub fn run_command(program: &Program, html: &str) {
    let command = format!("\"$0\" get {}", between(html, "title=\"baostream get ", "\"")[0]);
    let shell = program.other("sh", &["-c", &command, env!("CARGO_BIN_EXE_baostream")]).output();
    let shell = shell.unwrap();
    assert!(shell.status.success(), "{command}: {}", String::from_utf8_lossy(&shell.stderr));
}

/// The link that comes just before `mark`.
pub fn link_before(url: &str, mark: &str) -> String {
    let page = visit(url).text().unwrap();
    let links = between(page.split_once(mark).unwrap().0, "href=\"", "\"");
    let link = links.last().unwrap().replace("&amp;", "&");
    reqwest::Url::parse(url).unwrap().join(&link).unwrap().into()
}

#[test]
fn files_are_listed_by_every_name_and_folders_open_with_a_way_back() {
    let program = baostream!();
    for name in ["B.txt", "a.txt", "site/same.txt", "site/sub/part 10", "site/sub/part 2"] {
        program.write(name, "same");
    }
    program.write("site/sub/deep/cafe\u{301}.mp4", "film");
    let server = program.serve(&["B.txt", "a.txt", "site"]);
    let top = format!("{}/", server.origin());
    assert_eq!(names(&top), ["site", "a.txt", "B.txt"]);
    let site = link_before(&top, "<bdi>site");
    assert_eq!(names(&site), ["sub", "same.txt"]);
    let sub = link_before(&site, "<bdi>sub");
    assert_eq!(sub, format!("{site}sub/"));
    assert_eq!(names(&sub), ["deep", "part 2", "part 10"]);
    assert_eq!(
        [link_before(&sub, "rel=\"up\""), link_before(&site, "rel=\"up\"")],
        [&*site, &*top]
    );
    for folder in [&site, &sub] {
        assert_eq!(visit(folder.trim_end_matches('/')).url().as_str(), folder);
        assert_eq!(fetch(folder).status(), 404, "a program gets no page");
    }
    assert_eq!(visit(&format!("{site}same.txt")).text().unwrap(), "same");

    assert_eq!(names(&format!("{top}?q=MP4+caf%C3%A9")), ["site/sub/deep/cafe\u{301}.mp4"]);
    assert_eq!(names(&format!("{site}?q=part")), ["sub/part 2", "sub/part 10"]);
    assert_eq!(names(&format!("{top}?q={}", hash(b"same"))).len(), 5);
    let deep = visit(&format!("{sub}deep/")).text().unwrap();
    assert!(["MP4 video", "4 B", "--web"].iter().all(|text| deep.contains(text)), "{deep}");

    let second = link_before(&format!("{top}?q=.&limit=3"), "rel=\"next\"");
    assert_eq!(names(&second), ["site/sub/deep/cafe\u{301}.mp4"]);
    let first = link_before(&second, "rel=\"prev\"");
    assert_eq!(names(&first), ["a.txt", "B.txt", "site/same.txt"]);
}

#[test]
fn a_store_shows_its_names_and_leaves_members_to_their_folder() {
    let program = baostream!();
    program.write("site/member", "member");
    program.write("a.txt", "a");
    program.ok(&["store", "add", "site", "--store", "store"]);
    program.ok(&["store", "add", "a.txt", "--name", "notes/latest", "--store", "store"]);
    let server = program.serve(&["--store", "store"]);
    assert_eq!(names(&server.origin()), ["site", "a.txt", "notes/latest"]);
}

#[cfg(unix)]
#[test]
fn names_and_searches_stay_text_and_the_command_works_in_a_shell() {
    let (program, name) = (baostream!(), "<img src=x>\"&'$(touch y).mp4");
    program.write(format!("<i>/{name}"), "film");
    let server = program.serve(&["<i>"]);
    let page = visit(&format!("{}/?q=%3Cimg+%22", server.origin())).text().unwrap();
    assert!(page.contains("&lt;i&gt;/&lt;img src=x&gt;&quot;&amp;"), "{page}");
    assert!(!page.contains("<img") && !page.contains("<i>"), "{page}");
    run_command(&program, &page);
    assert_eq!(program.read(name), b"film");

    // Whoever writes a link chooses the folder's name in it.
    let url = server.url.replace("%3Ci%3E", "%3Cb%3E%22'$(touch%20y)");
    let page = visit(&url).text().unwrap();
    assert!(
        page.contains("<h1><bdi>&lt;b&gt;&quot;'$(touch y)") && !page.contains("<b>"),
        "{page}"
    );
    run_command(&program, &page);
    assert_eq!(program.read(format!("<b>\"'$(touch y)/{name}")), b"film");
    assert!(!program.path("y").exists());
}

#[test]
fn a_signed_link_under_a_prefix_leads_only_to_pages_that_it_opens() {
    let (_team, _server, link) = private_playlist(&["--prefix", "/files"]);
    let top = link.replace("index.m3u8", "");
    let low = link_before(&top, "<bdi>low");
    assert_eq!((names(&low), link_before(&low, "rel=\"up\"")), (vec!["0.ts".into()], top.clone()));
    let page = visit(&top).text().unwrap();
    assert!(
        page.contains(&format!("baostream get '{link}'")) && !page.contains("All files"),
        "{page}"
    );
}

#[test]
fn a_browser_gets_an_error_as_a_page_and_a_program_as_a_problem() {
    let (_team, server, link) = private_playlist(&[]);
    for (url, status, words) in [
        (server.origin(), 401, "This server is private"),
        (link.replace('~', "~1"), 403, "ask for a new one"),
        (link.replace("index", "none"), 404, "no file or folder at this path"),
    ] {
        let (page, problem) = (visit(&url), fetch(&url));
        assert_eq!([page.status(), problem.status()], [status; 2]);
        assert_eq!(header(&page, "www-authenticate"), header(&problem, "www-authenticate"));
        assert_eq!(header(&page, "content-type"), "text/html; charset=utf-8");
        assert_eq!(header(&problem, "content-type"), "application/problem+json");
        assert!(page.text().unwrap().contains(words), "{url}");
    }
    let java = "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2";
    let problem = request("GET", &server.origin()).header("accept", java).send().unwrap();
    assert_eq!(header(&problem, "content-type"), "application/problem+json");
}
