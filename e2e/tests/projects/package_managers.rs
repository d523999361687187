//! The real package managers install, build and test, with no `sandbox` key in the config.

use std::path::Path;

use crew_e2e::model_server::{test_tool, with_only_loopback};
use crew_e2e::*;

use super::publish_project;

/// The hook installs and the verification tests, for two tasks. Only the first downloads.
#[track_caller]
fn deliver_twice(scenario: &Scenario, downloads: &FileServer, package: &str) {
    for id in ["T-1", "T-2"] {
        let run = scenario.start_task(id, &["app"]);
        run.agent().crew(["done"]).success();
        let evidence = &run.record()["verification"][0]["commands"];
        assert_eq!(evidence[0]["exitCode"], 0, "{evidence}");
        assert_eq!(run.record()["refusedHosts"], Value::Null);
    }
    let mut sent = downloads.sent();
    sent.retain(|path| path.ends_with(package));
    assert_eq!(sent.len(), 1, "{sent:?}");
}

#[test]
fn npm() {
    with_only_loopback(|| {
        let scenario = Scenario::sandboxed();
        scenario.add_to_path(test_tool("node"));
        let registry = scenario.registry();
        registry.add_node_package("greeting", 0);
        let settings = format!("registry={}/\naudit=false\n", registry.index.url());
        write(scenario.home().join(".npmrc"), settings);
        let manifest = json!({
            "dependencies": {"greeting": "1.0.0"},
            "scripts": {
                "build": "node -p \"require('greeting')\" >built.txt",
                "test": "grep -x hello built.txt",
            },
        });
        let files = [
            ("package.json", &*manifest.to_string()),
            (".gitignore", "node_modules\nbuilt.txt\n"),
        ];
        let hook = "npm install --no-package-lock 2>&1 | tee built.txt && ! grep warn built.txt";
        let verify = ["npm run build && npm test"];
        publish_project(&scenario.repo("app"), hook, &verify, &files);

        deliver_twice(&scenario, &registry.downloads, "greeting.tgz");
    });
}

#[test]
fn uv() {
    with_only_loopback(|| {
        let scenario = Scenario::sandboxed();
        scenario.add_to_path(test_tool("uv"));
        let registry = scenario.registry();
        registry.add_python_package("greeting");
        let index = registry.index.url();
        let settings = format!("[[index]]\nurl = \"{index}/simple\"\ndefault = true\n");
        write(scenario.home().join(".config/uv/uv.toml"), settings);
        let project = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n\
                       dependencies = ['greeting>=1']\n\
                       [build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'\n";
        let files = [
            ("pyproject.toml", project),
            ("src/app/__init__.py", "from greeting import WORD\n"),
            (".gitignore", "uv.lock\n__pycache__\n"),
        ];
        let verify = [r#"uv build && uv run python -c 'import app; assert app.WORD == "hello"'"#];
        publish_project(&scenario.repo("app"), "uv sync", &verify, &files);

        // uv also opens a wheel to read its metadata, if the index does not offer that apart.
        let first = scenario.start_task("T-0", &["app"]);
        let before = registry.downloads.sent();
        first.agent().crew(["done"]).success();
        let second = scenario.start_task("T-1", &["app"]);
        second.agent().crew(["done"]).success();

        assert_eq!(second.record()["verification"][0]["repo"], "app");
        assert!(!before.is_empty());
        assert_eq!(registry.downloads.sent(), before);
    });
}

#[test]
fn cargo() {
    with_only_loopback(|| {
        let scenario = Scenario::sandboxed();
        scenario.add_to_path(Path::new(env!("CARGO")).parent().unwrap());
        let registry = scenario.registry();
        registry.add_crate("greeting");
        let settings = format!(
            "[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+{}/'\n",
            registry.index.url()
        );
        write(scenario.home().join(".cargo/config.toml"), settings);
        let manifest =
            "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ngreeting = '1'\n";
        let test = r#"#[test] fn greets() { assert_eq!(greeting::WORD, "hello") }"#;
        let files = [
            ("Cargo.toml", manifest),
            ("src/lib.rs", test),
            (".gitignore", "target\nCargo.lock\n"),
        ];
        let verify = ["cargo test --lib | grep '1 passed'"];
        publish_project(&scenario.repo("app"), "cargo fetch", &verify, &files);

        deliver_twice(&scenario, &registry.downloads, "1.0.0/download");
    });
}

/// Debian's packages of Maven's plugins are the repository. Each request for one is redirected.
#[test]
fn maven() {
    with_only_loopback(|| {
        let scenario = Scenario::sandboxed();
        let packaged = Path::new("/usr/share/maven-repo");
        let downloads = FileServer::start("127.0.0.2", packaged, None);
        let index = FileServer::start("127.0.0.1", scenario.root(), Some(downloads.url()));
        let settings = format!(
            "<settings><mirrors><mirror>\n<id>mirror</id><mirrorOf>*</mirrorOf>\n<url>{}</url>\n</mirror></mirrors>\n\
             <servers><server><id>other</id><password>hunter2</password></server></servers></settings>\n",
            index.url()
        );
        write(scenario.home().join(".m2/settings.xml"), settings);
        // Java takes the home directory from the password file.
        let home = text(scenario.home());
        scenario.set(
            "MAVEN_OPTS",
            format!("-Duser.home={home} -XX:TieredStopAtLevel=1"),
        );
        let project = "<project><modelVersion>4.0.0</modelVersion>
            <groupId>app</groupId><artifactId>app</artifactId><version>1</version>
            <properties><maven.compiler.source>8</maven.compiler.source>
              <maven.compiler.target>8</maven.compiler.target><forkCount>0</forkCount></properties>
            <dependencies><dependency>
              <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
            </dependency></dependencies></project>";
        let test = "public class AppTest { @org.junit.Test public void runs() {} }";
        let files = [
            ("pom.xml", project),
            ("src/test/java/AppTest.java", test),
            (".gitignore", "target\n"),
        ];
        let hook = "! grep hunter2 ~/.m2/settings.xml && mvn --batch-mode --quiet test";
        let verify = ["mvn --batch-mode test | grep 'Tests run: 1, Failures: 0'"];
        publish_project(&scenario.repo("app"), hook, &verify, &files);

        deliver_twice(&scenario, &downloads, "junit-4.x.jar");
    });
}
