//! The `todo-txt` bundle: each open line of a text file is a task, and its tags show how it went.

mod brief;
mod dependencies;
mod file;
mod last_runs;
mod line;
mod list;
mod schedule;
mod slip;
mod writeback;

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crew_bundle::priority;
use crew_bundle::scratch::Store;
use crew_bundle::{Bundle, Error, Offer, Result, Wait, scratch, setting};
use crew_protocol::{Brief, Event, GetRequest, Listing, Task, UpdateRequest, UpdateResult};
use itertools::Itertools;
use jiff::ZonedDateTime;
use jiff::civil::DateTime;

use dependencies::Dependencies;
use file::TodoFile;
use line::{Line, RUN};
use list::{Entry, List};
use schedule::Recurrence;

const READY: &str = "todo";
const IN_PROGRESS: &str = "in-progress";
const IN_REVIEW: &str = "in-review";
const DONE: &str = "done";
/// The statuses of a line that has left the queue.
const STARTED: &[&str] = &[IN_PROGRESS, IN_REVIEW, "failed", "stopped", DONE];
/// Most todo.txt clients move finished lines to this file.
const ARCHIVE: &str = "done.txt";
/// For each line, the run with which this machine last claimed it.
const CLAIMS: Store = Store("claims");
const UNREADABLE_CURE: &str = "remove its control characters, or save the file as UTF-8";

/// The `data` of the reply to the request on stdin.
pub fn answer(command: &str) -> Result<serde_json::Value> {
    crew_bundle::answer::<TodoTxt>(command)
}

struct TodoTxt {
    file: TodoFile,
    /// Finding the time zone takes as long as the rest of a call, and few lines need it.
    now: LazyCell<DateTime>,
}

impl Bundle for TodoTxt {
    fn from_environment() -> Result<Self> {
        Ok(Self {
            file: TodoFile {
                path: setting("TODO_FILE", "the path of your todo file")?.into(),
                scratch: scratch()?,
            },
            now: LazyCell::new(|| ZonedDateTime::now().datetime()),
        })
    }

    fn list(&self, lingering: &[String]) -> Result<Listing> {
        let mut listing = Listing::default();
        let bytes = self.file.read()?;
        let archived = self.read_archive().unwrap_or_else(|cause| {
            listing.warnings.push(self.unreadable_archive(&cause));
            Vec::new()
        });
        let (list, archive) = (List::parse(&bytes), List::parse(&archived));
        let mut warn = |number: usize, problem: &str| {
            let path = self.file.path.display();
            listing.warnings.push(format!("{path}:{number}: {problem}"));
        };
        for &number in &list.unreadable {
            warn(number, &format!("this line was skipped; {UNREADABLE_CURE}"));
        }
        for entry in &list.entries {
            let first = list.find(&entry.id);
            if first.is_none_or(|first| first.number != entry.number) {
                continue;
            }
            if entry.line.is_done() {
                // A line that crew has claimed has an id; the rest leave nothing to reap.
                if entry.line.tag("id").is_some() || lingering.contains(&entry.id) {
                    listing.tasks.push(task(entry));
                }
            } else if STARTED.contains(&status(&entry.line).as_str())
                && lingering
                    .iter()
                    .any(|id| id.eq_ignore_ascii_case(&entry.id))
                && duplicate(entry, &list).is_none()
            {
                let mut task = Task {
                    started: true,
                    ..task(entry)
                };
                if !is_claimed_elsewhere(entry)
                    && (status(&entry.line) == IN_PROGRESS || !self.shares_prompt(entry, &list))
                    && let Err(mistake) = self.describe(entry, &mut task)
                {
                    warn(entry.number, &mistake);
                }
                listing.tasks.push(task);
            } else if entry.line.hiding_tag().is_some() {
                // Clients keep such lines only to remember a project or a context.
            } else if !STARTED.contains(&status(&entry.line).as_str()) {
                let Offer { task, mistake } = self.offer(entry, &list, &archive);
                listing.tasks.push(task);
                mistake.inspect(|mistake| warn(entry.number, mistake));
            } else if let Some(duplicate) = duplicate(entry, &list) {
                warn(entry.number, &duplicate);
            }
        }
        let moved = lingering.iter().filter(|id| list.find(id).is_none());
        let moved = moved.filter_map(|id| archive.find(id).filter(|entry| entry.line.is_done()));
        listing.tasks.extend(moved.map(task));
        CLAIMS.prune(lingering);
        Ok(listing)
    }

    fn get(&self, GetRequest { id, .. }: &GetRequest) -> Result<Option<Task>> {
        let (bytes, archived) = (self.file.read()?, self.read_archive());
        let list = List::parse(&bytes);
        let archive = List::parse(archived.as_deref().unwrap_or_default());
        if let Some(entry) = list.find(id) {
            return Ok(Some(self.offer(entry, &list, &archive).task));
        }
        // A line that cannot be read, or a file that is being saved, may still hold the task.
        let unsure = |doubt: String| Error::new(format!("{}, but {doubt}", self.absent(id)));
        if let Some(entry) = archive.find(id).filter(|entry| entry.line.is_done()) {
            Ok(Some(task(entry)))
        } else if let Some(number) = list.unreadable.first() {
            Err(unsure(format!(
                "line {number} cannot be read; {UNREADABLE_CURE}"
            )))
        } else if let Err(cause) = &archived {
            Err(unsure(format!("crew {}", self.unreadable_archive(cause))))
        } else if bytes.is_empty() {
            let confirmed = self.file.confirm_absence("is empty or missing");
            confirmed
                .map(|()| None)
                .map_err(|error| unsure(error.to_string()))
        } else {
            Ok(None)
        }
    }

    fn brief(&self, id: &str, directory: &Path) -> Result<Brief> {
        let bytes = self.file.read()?;
        let list = List::parse(&bytes);
        let entry = list.find(id).ok_or_else(|| Error::new(self.absent(id)))?;
        let prompt = self.prompt(entry).map_err(Error::new)?;
        Ok(prompt.map_or_else(Brief::default, |(path, text)| {
            brief::brief(&text, &path, directory)
        }))
    }

    /// The file takes one writer at a time anyway, and most of a write is waiting for the disk.
    fn update(&self, updates: &[UpdateRequest]) -> Result<Vec<UpdateResult>> {
        let is_progress = |update: &UpdateRequest| matches!(update.event, Event::Progress { .. });
        if updates.iter().all(is_progress) {
            return Ok(vec![UpdateResult::Ok; updates.len()]);
        }
        let results = self.write_back(updates)?;
        for (UpdateRequest { id, event }, result) in updates.iter().zip(&results) {
            if let (Event::Claimed { run_id, .. }, UpdateResult::Ok) = (event, result) {
                CLAIMS.write(id, run_id);
            }
        }
        Ok(results)
    }
}

impl TodoTxt {
    fn beside(&self, name: impl AsRef<Path>) -> PathBuf {
        self.file.path.with_file_name("").join(name)
    }

    fn read_archive(&self) -> io::Result<Vec<u8>> {
        match fs::read(self.beside(ARCHIVE)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read,
        }
    }

    fn unreadable_archive(&self, cause: &io::Error) -> String {
        format!(
            "cannot read {}: {cause}. No line in it counts as done until you make it a readable file",
            self.beside(ARCHIVE).display()
        )
    }

    /// Without the archive fewer lines count as done, which starts nothing, and `list` warns of it.
    fn archived(&self) -> Vec<u8> {
        self.read_archive().unwrap_or_default()
    }

    fn absent(&self, id: &str) -> String {
        format!("no line of {} has the id {id}", self.file.path.display())
    }

    fn offer(&self, entry: &Entry, list: &List, archive: &List) -> Offer {
        let mut task = task(entry);
        let dependencies = Dependencies::of(entry, list, archive);
        task.closed_blockers = dependencies.closed;
        let wait = (self.describe(entry, &mut task))
            .and_then(|()| self.wait(entry, list, archive, dependencies.wait));
        Offer::new(
            task,
            wait.unwrap_or_else(|mistake| Some(Wait::Mistake(mistake))),
        )
    }

    /// Why the line cannot start, given what other lines make it wait for. An error is a mistake.
    fn wait(
        &self,
        entry: &Entry,
        list: &List,
        archive: &List,
        awaited: Option<Wait>,
    ) -> std::result::Result<Option<Wait>, String> {
        let line = &entry.line;
        if let Some(tag) = line.hiding_tag() {
            return Ok(Some(Wait::Other(format!("its line is hidden by {tag}"))));
        }
        let is_id = |id: &str| list.find(id).or_else(|| archive.find(id)).is_some();
        if let Some(mistake) = duplicate(entry, list).or_else(|| slip::find(line, &is_id)) {
            return Err(mistake);
        }
        if line.title().is_empty() && self.prompt_name(entry).is_none() {
            return Err("this line has no text; say what to do".into());
        }
        Recurrence::of(line)?;
        let threshold = schedule::time(line, "t")?.filter(|threshold| *threshold > *self.now);
        let until = threshold.map(|time| format!("until {}", time.strftime("%Y-%m-%d %H:%M")));
        let status = status(line);
        let is_set = |value: &&str| !["false", "0", "no"].contains(&value.to_lowercase().as_str());
        let reason = match (awaited, line.values("blocked").find(is_set), until) {
            (Some(Wait::Mistake(mistake)), ..) => return Err(mistake),
            (_, Some(value), _) => format!("its line says blocked:{value}"),
            _ if status != READY && !STARTED.contains(&status.as_str()) => {
                format!("its line says status:{status}, not status:{READY}")
            }
            (awaited, _, None) => return Ok(awaited),
            (None, _, Some(until)) => format!("it waits {until}"),
            (Some(Wait::Blockers { reason, .. } | Wait::Other(reason)), _, Some(until)) => {
                format!("{reason}, and {until}")
            }
        };
        Ok(Some(Wait::Other(reason)))
    }

    fn prompt_name(&self, entry: &Entry) -> Option<String> {
        let implied = || {
            let name = format!(".tasks/{}.md", entry.id);
            // A file that cannot be examined, or a link that leads out of the sandbox, is not absent.
            let is_absent = self.beside(&name).symlink_metadata().is_err_and(|cause| {
                use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
                matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename)
            });
            (!entry.id.contains('/') && !is_absent).then_some(name)
        };
        entry.line.tag("prompt").map(str::to_owned).or_else(implied)
    }

    /// As the occurrences of a recurring task do. An edit is then meant for the next of them.
    fn shares_prompt(&self, entry: &Entry, list: &List) -> bool {
        let others = list.entries.iter().filter(|it| it.number != entry.number);
        let mut names = others.filter_map(|other| other.line.tag("prompt"));
        (self.prompt_name(entry)).is_some_and(|own| names.any(|name| name == own))
    }

    fn describe(&self, entry: &Entry, task: &mut Task) -> std::result::Result<(), String> {
        task.description = self.prompt(entry)?.map(|(_, text)| text);
        task.has_brief =
            (task.description.as_ref()).is_some_and(|text| !brief::linked_files(text).is_empty());
        Ok(())
    }

    /// The prompt file and its text.
    fn prompt(&self, entry: &Entry) -> std::result::Result<Option<(PathBuf, String)>, String> {
        let Some(name) = self.prompt_name(entry) else {
            return Ok(None);
        };
        let path = match (name.strip_prefix("~/"), env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.beside(&name),
        };
        let text = fs::read_to_string(&path).map_err(|cause| {
            let cure = match cause.kind() {
                io::ErrorKind::InvalidData => "Save it as UTF-8".to_owned(),
                _ => format!(
                    "Keep prompt files in {} so that the source's sandbox can see them",
                    self.beside(".tasks").display()
                ),
            };
            format!(
                "cannot read the prompt file {}: {cause}. {cure}",
                path.display()
            )
        })?;
        Ok(Some((path, text.trim_start_matches('\u{feff}').to_owned())))
    }
}

fn task(entry: &Entry) -> Task {
    let line = &entry.line;
    let repos = line.items("repo").chain(line.items("repos"));
    let title = line.title();
    Task {
        id: entry.id.clone(),
        title: if title.is_empty() {
            entry.id.clone()
        } else {
            title
        },
        priority: line.rank().map(priority::from_rank),
        agent: line.tag("agent").map(str::to_owned),
        branch: line
            .values("branch")
            .all_equal_value()
            .ok()
            .map(str::to_owned),
        repos: repos.unique().map_into().collect(),
        terminal: line.is_done(),
        ..Task::default()
    }
}

/// Machines can share the file, and a line names its run while it is in progress.
fn is_claimed_elsewhere(entry: &Entry) -> bool {
    (entry.line.tag(RUN)).is_some_and(|run_id| {
        CLAIMS
            .read::<String>(&entry.id)
            .is_some_and(|own| own != run_id)
    })
}

fn status(line: &Line) -> String {
    line.tag("status").unwrap_or(READY).to_lowercase()
}

fn duplicate(entry: &Entry, list: &List) -> Option<String> {
    let twins = || list.open(&entry.id);
    (twins().count() > 1).then(|| {
        format!(
            "duplicate id {} on lines {}; give each its own id: or delete one",
            entry.id,
            twins().map(|twin| twin.number).join(" and ")
        )
    })
}
