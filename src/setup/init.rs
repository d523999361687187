//! Writes a first config. Every question has a default that works, so none needs an answer.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crew_acquisition::{Bundle, Catalog, Origin, Source};
use crew_config::{Config, FILE_NAME, PRESETS, Secrets, absolute_path, find_v1_config};
use crew_session::Profiles;
use serde_json::{Map, Value, json};

use crate::{Error, Report, SCHEMA_FILE, Surroundings, abbreviated, counted, doctor, forges, v1};

const USUAL_BASE_DIRECTORIES: [&str; 4] = ["dev", "code", "src", "projects"];
const TODO_KIND: &str = "todo-txt";

/// It holds no brace, so that a script can take everything from the first one as plain JSON.
const HEADER: &str = "\
// The settings of crew. Comments and trailing commas are allowed.
// Keys left out are detected or take their defaults; the schema describes them all.
// Secrets belong in secrets.env or the environment. `crew doctor` checks this file.
";

const STARTER_TODO: &str = "\
# One task a line. crew skips lines that start with #, and notes each task's status on its line.
# repo: names a clone under your base directory, (A) comes before (B), and dep: waits for a task.
#
# (A) Fix the flaky login test id:login repo:my-repo
# Document the new login flow repo:my-repo dep:login
";

/// The person at the terminal, or a stand-in that takes every default.
pub trait Interview {
    /// One of the five steps begins.
    fn step(&mut self, number: usize, title: &str);
    fn say(&mut self, text: &str);
    fn confirm(&mut self, question: &str, default: bool) -> io::Result<bool>;
    fn ask(&mut self, question: &str, default: &str) -> io::Result<String>;
    /// Any number of `choices`, each given with whether it is chosen by default.
    fn choose(&mut self, question: &str, choices: &[(String, bool)]) -> io::Result<Vec<String>>;
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub local: bool,
    pub force: bool,
    pub dry_run: bool,
}

pub enum Initialization {
    /// Nothing was written. This is the text that would have been.
    DryRun(String),
    /// The config is in place, new or kept.
    Ready {
        report: Report,
        todo_file: Option<PathBuf>,
    },
}

pub fn run(
    surroundings: &Surroundings,
    options: Options,
    interview: &mut dyn Interview,
) -> Result<Initialization, Error> {
    let Surroundings {
        environment,
        paths,
        current_directory,
        ..
    } = surroundings;
    let v1_file = find_v1_config(environment, current_directory);
    let named = Config::named_file(environment, current_directory);
    let file = match named.filter(|named| Some(named) != v1_file.as_ref()) {
        _ if options.local => current_directory.join(FILE_NAME),
        Some(named) => named,
        None => paths.config_file(),
    };
    if options.local && Config::is_in_task_workspace(&file, environment) {
        return Err(Error::InTaskWorkspace);
    }
    let mut init = Init {
        surroundings,
        interview,
        file,
    };
    let shown = init.file.display().to_string();

    let replace = format!("Replace {shown}?");
    if init.file.exists()
        && !options.force
        && (options.dry_run || !init.interview.confirm(&replace, false)?)
    {
        init.interview.say(&format!(
            "A config already exists and is kept; `crew init --force` replaces {shown}"
        ));
        if !options.dry_run {
            return Ok(init.examine());
        }
    }

    let (mut settings, is_from_v1) = match v1_file {
        Some(v1_file)
            if init.interview.confirm(
                &format!("Convert the v1 config {}?", v1_file.display()),
                true,
            )? =>
        {
            (init.convert(&v1_file)?, true)
        }
        _ => (init.ask_for_settings()?, false),
    };
    let so_far = Config::parse(&init.render(settings.clone()), &init.file, environment)?;
    let forges = forges::offer(&so_far, is_from_v1, surroundings, init.interview)?;
    if !forges.is_empty() {
        settings["forges"] = forges.into();
    }
    // It is off when absent only so that an upgrade changes no existing config.
    settings["orchestrator"]["stackDependents"] = true.into();
    let text = init.render(settings);
    let config = Config::parse(&text, &init.file, environment)?;

    init.interview.step(4, "Write");
    if options.dry_run {
        init.interview.say(&format!(
            "Nothing is written in a dry run. This would go to {shown}"
        ));
        return Ok(Initialization::DryRun(text));
    }
    init.write(&text, &config)?;
    Ok(init.examine())
}

struct Init<'a> {
    surroundings: &'a Surroundings<'a>,
    interview: &'a mut dyn Interview,
    file: PathBuf,
}

impl Init<'_> {
    fn convert(&mut self, v1_file: &Path) -> Result<Value, Error> {
        let base_directory = self.default_base_directory();
        let conversion = v1::convert(v1_file, &self.surroundings.paths.home, &base_directory)?;
        self.interview.say(&format!(
            "Steps 1 to 3 are answered by the v1 config, which stays as it is: {}",
            v1_file.display()
        ));
        for change in &conversion.changes {
            self.interview.say(change);
        }
        Ok(conversion.settings)
    }

    fn ask_for_settings(&mut self) -> Result<Value, Error> {
        let mut settings = json!({ "workspace": { "baseDirectory": self.base_directory()? } });
        let config = Config::parse(
            &settings.to_string(),
            &self.file,
            self.surroundings.environment,
        )?;
        if let Some(agents) = self.agents(&config)? {
            settings["agents"] = agents;
        }
        settings["sources"] = self.sources()?;
        Ok(settings)
    }

    fn default_base_directory(&self) -> String {
        let Surroundings {
            paths,
            current_directory,
            ..
        } = self.surroundings;
        let usual = USUAL_BASE_DIRECTORIES
            .iter()
            .map(|name| paths.home.join(name))
            .find(|directory| directory.is_dir());
        // The base directory holds clones, so it cannot be one.
        let beside_clone = current_directory.parent().filter(|_| {
            current_directory.join(".git").exists() && *current_directory != paths.home
        });
        abbreviated(
            usual
                .as_deref()
                .or(beside_clone)
                .unwrap_or(current_directory),
            &paths.home,
        )
    }

    fn base_directory(&mut self) -> Result<String, Error> {
        let Surroundings {
            paths,
            current_directory,
            ..
        } = self.surroundings;
        self.interview.step(1, "Base directory");
        let default = self.default_base_directory();
        let answer = self
            .interview
            .ask("Where are your repos cloned?", &default)?;
        let directory = absolute_path(Path::new(answer.trim()), current_directory, &paths.home);
        let written = abbreviated(&directory, &paths.home);
        let clones = counted(
            crew_workspace::clones_under(&directory, None).len(),
            "clone",
        );
        self.interview.say(&format!("{written} ({clones})"));
        Ok(written)
    }

    /// `None` leaves the agents to be detected, so that one installed later is picked up.
    fn agents(&mut self, config: &Config) -> Result<Option<Value>, Error> {
        self.interview.step(2, "Agents");
        let found = Profiles::resolve(config, self.surroundings.environment);
        let choices: Vec<_> = found
            .iter()
            .map(|profile| (profile.name.clone(), true))
            .collect();
        let chosen = if choices.is_empty() {
            Vec::new()
        } else {
            self.interview
                .choose("Which agents may crew start?", &choices)?
        };
        let Some(default) = chosen.first() else {
            self.interview.say(&format!(
                "None yet; crew will use whichever of {} it finds on PATH",
                PRESETS.join(", ")
            ));
            return Ok(None);
        };
        self.interview
            .say(&format!("{}; {default} is the default", chosen.join(", ")));
        let profiles: Map<String, Value> = chosen
            .iter()
            .map(|name| (name.clone(), json!({})))
            .collect();
        Ok(Some(json!({ "default": default, "profiles": profiles })))
    }

    fn sources(&mut self) -> Result<Value, Error> {
        let Surroundings {
            environment,
            paths,
            shipped,
            ..
        } = self.surroundings;
        self.interview.step(3, "Sources");
        let secrets = Secrets::load(paths, environment)?;
        let catalog = Catalog::discover(paths, shipped);
        let resolves = |name: &str| matches!(secrets.resolve(name), Ok(Some(_)));
        let is_ready = |bundle: &Bundle| match bundle.origin {
            Origin::User(_) => bundle.manifest.secrets.iter().all(|name| resolves(name)),
            // Its key has several names. The other shipped trackers need settings, or use tokens
            // that people set for other reasons.
            Origin::Shipped => {
                bundle.kind == "linear" && bundle.manifest.secret_names().any(resolves)
            }
        };
        let mut choices: Vec<_> = catalog
            .bundles()
            .filter(|bundle| bundle.manifest.commands.list.is_some())
            .map(|bundle| (bundle.kind.clone(), is_ready(bundle)))
            .collect();
        if choices.iter().all(|(_, chosen)| !chosen) {
            choices
                .iter_mut()
                .for_each(|(kind, chosen)| *chosen = kind == TODO_KIND);
        }
        let mut chosen = self
            .interview
            .choose("Where do tasks come from?", &choices)?;
        if chosen.is_empty() {
            chosen.push(TODO_KIND.to_owned());
        }
        self.interview.say(&chosen.join(", "));
        Ok(chosen.iter().map(|kind| json!({ "kind": kind })).collect())
    }

    fn schema_file(&self) -> PathBuf {
        self.surroundings.paths.config_directory.join(SCHEMA_FILE)
    }

    fn render(&self, settings: Value) -> String {
        let schema_file = self.schema_file();
        let schema = match url::Url::from_file_path(&schema_file) {
            Ok(url) if schema_file.parent() != self.file.parent() => url.into(),
            _ => format!("./{SCHEMA_FILE}"),
        };
        let mut members = Map::from_iter([("$schema".to_owned(), schema.into())]);
        members.extend(settings.as_object().cloned().unwrap_or_default());
        format!("{HEADER}{:#}\n", Value::Object(members))
    }

    fn write(&mut self, text: &str, config: &Config) -> Result<(), Error> {
        let cannot_create = |path: &Path| {
            let path = path.to_owned();
            |cause| Error::Create { path, cause }
        };
        let base_directory = &config.workspace.base_directory;
        if !base_directory.exists() {
            fs::create_dir_all(base_directory).map_err(cannot_create(base_directory))?;
            self.interview
                .say(&format!("Created {}", base_directory.display()));
        }
        if self.file.exists() {
            let backups =
                (1..).map(|number| self.file.with_added_extension(format!("{number}.bak")));
            if let Some(backup) = backups.into_iter().find(|backup| !backup.exists()) {
                fs::copy(&self.file, &backup).map_err(cannot_create(&backup))?;
                self.interview
                    .say(&format!("Saved the old config as {}", backup.display()));
            }
        }
        crew_durable::write_json(&self.schema_file(), &crew_config::json_schema())?;
        // Through a link, so that a config kept with a person's dotfiles stays there.
        let target = self
            .file
            .canonicalize()
            .unwrap_or_else(|_| self.file.clone());
        crew_durable::write(&target, text.as_bytes())?;
        self.interview
            .say(&format!("Wrote {}", self.file.display()));

        if let Some(todo_file) = self
            .todo_file(config)
            .filter(|file| file.symlink_metadata().is_err())
        {
            crew_durable::write(&todo_file, STARTER_TODO.as_bytes())?;
            self.interview
                .say(&format!("Wrote {}", todo_file.display()));
        }
        Ok(())
    }

    fn todo_file(&self, config: &Config) -> Option<PathBuf> {
        let Surroundings {
            environment,
            paths,
            shipped,
            ..
        } = self.surroundings;
        let configured = config
            .sources
            .iter()
            .find(|source| source.kind == TODO_KIND)?;
        let secrets = Secrets::load(paths, environment).ok()?;
        let catalog = Catalog::discover(paths, shipped);
        let source =
            Source::new(configured, &catalog, config, paths, &secrets, environment).ok()?;
        let is_shipped = source.bundle().origin == Origin::Shipped;
        source
            .writable_paths()
            .first()
            .filter(|_| is_shipped)
            .cloned()
    }

    fn examine(&mut self) -> Initialization {
        let Surroundings {
            environment,
            current_directory,
            ..
        } = self.surroundings;
        self.interview.step(5, "Doctor");
        let mut report = doctor::examine(self.surroundings, Some(&self.file));
        if Config::locate(environment, current_directory).ok().as_ref() != Some(&self.file) {
            let detail = match Config::named_file(environment, current_directory) {
                Some(named) => format!(
                    "other commands will not use it until you unset GROUNDCREW_CONFIG, which names {}",
                    named.display()
                ),
                None => format!("commands typed in this directory use its own {FILE_NAME} instead"),
            };
            report.add(crate::Level::Warning, "config", detail);
        }
        let config = Config::load(&self.file, environment).ok();
        Initialization::Ready {
            report,
            todo_file: config.and_then(|config| self.todo_file(&config)),
        }
    }
}
