//! What is installed on the host is found, although the caches have moved.

use crew_e2e::model_server::test_tool;
use crew_e2e::*;

use crate::sandbox::refused;

#[test]
fn uv_finds_the_python_that_it_manages() {
    let scenario = Scenario::sandboxed();
    scenario.add_to_path(test_tool("uv"));
    let lay_out = r#"
        version=$(python3 -c 'import platform; print(platform.python_version())')
        place=.local/share/uv/python/cpython-$version-linux-$(uname -m)-gnu/bin
        mkdir -p "$place" "$place/../lib"
        ln -s "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" "$place/../lib/"
        cp -L "$(command -v python3)" "$place/python${version%.*}"
        ln -s "python${version%.*}" "$place/python3"
        ln -s python3 "$place/python""#;
    scenario.shell(scenario.home(), lay_out).success();
    let find = "uv python find --managed-python --offline";
    let on_host = scenario.shell(scenario.home(), find).success().stdout;

    let agent = scenario.start_task("T-1", &[]).agent();

    assert_eq!(agent.step(find).success().stdout, on_host);
    refused(&agent, ["touch ~/.local/share/uv/python/planted"]);
}

#[test]
fn a_grant_below_a_moved_cache_is_where_tools_look_for_it() {
    let scenario = Scenario::sandboxed();
    let cache = scenario.home().join(".cache");
    for name in ["browsers", "tools/bazel", "private"] {
        write(cache.join(name).join("file"), name);
    }
    scenario.configure(json!({"sandbox": {
        "readOnlyDirectories": ["~/.cache/browsers"],
        "writableDirectories": ["~/.cache/tools/bazel"],
    }}));

    let agent = scenario.start_task("T-1", &[]).agent();

    let read_and_write = "cd $XDG_CACHE_HOME; cat browsers/file; echo built >tools/bazel/output";
    agent.step(read_and_write).success().says("browsers");
    assert_eq!(read(cache.join("tools/bazel/output")), "built\n");
    refused(
        &agent,
        [
            "touch $XDG_CACHE_HOME/browsers/planted",
            "cat $XDG_CACHE_HOME/private/file",
        ],
    );
}

#[test]
fn installed_gems_are_found_without_the_key_that_lies_beside_them() {
    let scenario = Scenario::sandboxed();
    let gems = scenario.home().join(".gem");
    write(gems.join("gems/rake/rake.rb"), "installed");
    write(gems.join("credentials"), "hunter2");
    scenario.set("GEM_HOME", text(&gems));

    let agent = scenario.start_task("T-1", &[]).agent();

    let find = "cat ${GEM_PATH%%:*}/gems/rake/rake.rb; mkdir -p $GEM_HOME/gems/new";
    agent.step(find).success().says("installed");
    refused(&agent, ["cat ~/.gem/credentials"]);
}

#[test]
fn a_gradle_script_is_found_unless_it_may_hold_a_credential() {
    let scenario = Scenario::sandboxed();
    let scripts = scenario.home().join(".gradle/init.d");
    write(
        scripts.join("mirror.gradle"),
        "repositories { mavenLocal() }",
    );
    write(scripts.join("scans.gradle"), "accessKey = 'hunter2'");

    let agent = scenario.start_task("T-1", &[]).agent();

    let read_all = agent.step("cat $GRADLE_USER_HOME/init.d/* ~/.gradle/init.d/*");
    read_all.says("mavenLocal").never_says("hunter2");
}
