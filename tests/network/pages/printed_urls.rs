//! The URL that a command prints for a folder: a page for browsers, and bytes for all else.

use super::*;
use crate::team::{TOKENS, Team};

#[test]
fn a_browser_gets_the_page_and_programs_and_caches_get_the_listing() {
    let program = baostream!();
    program.write("site/a.txt", "a");
    let server = program.serve(&["site"]);
    let digits = server.url.split('/').nth(4).unwrap();
    let page = format!("{}/dirs/{digits}/", server.origin());
    let unfollowing = reqwest::blocking::Client::builder().no_proxy();
    let unfollowing = unfollowing.redirect(reqwest::redirect::Policy::none()).build().unwrap();
    for url in [&*server.url, server.url.strip_suffix("/site").unwrap()] {
        assert_eq!(visit(url).url().as_str(), page);
        let redirect = unfollowing.get(url).header("accept", "text/html").send().unwrap();
        assert_eq!(redirect.status(), 307);
        assert_eq!(header(&redirect, "cache-control"), "no-store");

        let java = "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2";
        for request in [
            request("GET", url),
            request("GET", url).header("accept", java),
            request("GET", url).header("accept", "text/html").header("range", "bytes=0-"),
        ] {
            let listing = request.send().unwrap();
            assert_eq!(header(&listing, "vary"), "accept");
            assert!(header(&listing, "cache-control").contains("immutable"));
            assert_eq!(hash(&listing.bytes().unwrap()).to_string(), digits);
        }
    }
    let file = visit(&format!("{}/blobs/{}/a.txt", server.origin(), hash(b"a")));
    assert!(!file.headers().contains_key("vary"));
    assert_eq!(file.text().unwrap(), "a");
}

#[cfg(unix)]
#[test]
fn a_link_leads_to_the_page_only_if_it_opens_that() {
    let team = Team::on_disk();
    team.program.write("tokens", format!("{TOKENS}site read site-secret"));
    team.program.write("dist/a.txt", "a");
    let server = team.serve(&["--prefix", "/files"]);
    let url = team.push("ann", "dist", &server.url);
    let sign = ["sign", &url, "--token-file", "site", "--expires", "1h"];
    assert_eq!(visit(&url).status(), 401);

    let to_all = team.program.text(&[&sign[..], &["-r"]].concat());
    assert_eq!(names(to_all.trim()), ["a.txt"]);
    let page = visit(to_all.trim()).text().unwrap();
    assert!(!page.contains(">ann<"), "a link does not show who has uploaded");
    std::fs::remove_dir_all(team.program.path("dist")).unwrap();
    run_command(&team.program, &page);
    assert_eq!(team.program.read("dist/a.txt"), b"a");

    let to_listing = team.program.text(&sign);
    assert!(visit(to_listing.trim()).text().unwrap().starts_with("{\"baostream-dir\""));
}

#[cfg(unix)]
#[test]
fn a_folder_keeps_the_name_that_it_was_reached_by() {
    let program = baostream!();
    program.write("in/one/sub/a.txt", "a");
    program.write("in/two/sub/a.txt", "a");
    let server = program.serve(&["in/one", "in/two"]);
    let top = format!("{}/", server.origin());
    assert_eq!(names(&top), ["one", "two"]);
    for name in ["one", "two"] {
        let folder = link_before(&top, &format!("<bdi>{name}"));
        assert_eq!(visit(&server.url.replace("/one", &format!("/{name}"))).url().as_str(), folder);
        assert_eq!(link_before(&link_before(&folder, "<bdi>sub"), "rel=\"up\""), folder);
        run_command(&program, &visit(&folder).text().unwrap());
        assert_eq!(program.read(format!("{name}/sub/a.txt")), b"a");
    }
}
