//! Where records, archived records and the writebacks that outlive them are kept.

use std::fs;
use std::path::{Path, PathBuf};

use crew_durable::Error;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use crate::record::VERSION;
use crate::{Phase, RunRecord, Slug, TaskId, Undelivered};

const ARCHIVE_TIME: &str = "%Y%m%dT%H%M%S%.3f";

#[derive(Clone, Debug)]
pub struct Store {
    state_directory: PathBuf,
}

/// A state file that is damaged or is not this version's. It is reported and left alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{} cannot be read as crew's: {cause}", path.display())]
pub struct Unreadable {
    pub slug: Slug,
    pub path: PathBuf,
    pub cause: String,
}

#[derive(Clone, Debug, Default)]
pub struct Records {
    pub runs: Vec<RunRecord>,
    pub unreadable: Vec<Unreadable>,
}

#[derive(Clone, Debug)]
pub struct ArchivedRun {
    pub directory: PathBuf,
    /// Its `removal` says when and why.
    pub record: RunRecord,
}

impl ArchivedRun {
    /// The name of the run's agent home in its archive.
    pub const AGENT_HOME: &str = "agent-home";

    pub fn agent_home(&self) -> PathBuf {
        self.directory.join(Self::AGENT_HOME)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Leftover {
    version: u32,
    task_id: TaskId,
    writebacks: Undelivered,
}

impl Store {
    pub fn new(state_directory: impl Into<PathBuf>) -> Self {
        Self {
            state_directory: state_directory.into(),
        }
    }

    pub fn record_file(&self, slug: &Slug) -> PathBuf {
        self.state_directory.join(format!("runs/{slug}.json"))
    }

    /// Readable or not. It looks at the disk now, since a run may have begun after the records were read.
    pub fn has_record(&self, slug: &Slug) -> bool {
        self.record_file(slug).exists()
    }

    pub fn load(&self, slug: &Slug) -> Result<Option<RunRecord>, Unreadable> {
        read_record(&self.record_file(slug), slug)
    }

    /// A directory that cannot be listed is an error, never "no runs".
    pub fn slugs(&self) -> Result<Vec<Slug>, Error> {
        slugs_in(&self.state_directory.join("runs"), ".json")
    }

    pub fn load_all(&self) -> Result<Records, Error> {
        let mut records = Records::default();
        for slug in self.slugs()? {
            match self.load(&slug) {
                Ok(record) => records.runs.extend(record),
                Err(unreadable) => records.unreadable.push(unreadable),
            }
        }
        Ok(records)
    }

    pub fn save(&self, record: &RunRecord) -> Result<(), Error> {
        crew_durable::write_json(&self.record_file(&record.slug), record)
    }

    pub fn delete(&self, slug: &Slug) -> Result<(), Error> {
        crew_durable::remove(&self.record_file(slug))
    }

    fn leftover_file(&self, slug: &Slug) -> PathBuf {
        self.state_directory.join(format!("writebacks/{slug}.json"))
    }

    /// Writebacks of a task whose record has been removed.
    pub fn load_leftover(&self, slug: &Slug) -> Result<Option<(TaskId, Undelivered)>, Unreadable> {
        let path = self.leftover_file(slug);
        let leftover: Option<Leftover> =
            crew_durable::read_json(&path).map_err(|error| unreadable(slug, &path, error))?;
        Ok(leftover.map(|leftover| (leftover.task_id, leftover.writebacks)))
    }

    pub fn slugs_with_leftovers(&self) -> Result<Vec<Slug>, Error> {
        slugs_in(&self.state_directory.join("writebacks"), ".json")
    }

    pub fn save_leftover(
        &self,
        slug: &Slug,
        task_id: &TaskId,
        writebacks: &Undelivered,
    ) -> Result<(), Error> {
        if writebacks.is_empty() {
            return crew_durable::remove(&self.leftover_file(slug));
        }
        let leftover = Leftover {
            version: VERSION,
            task_id: task_id.clone(),
            writebacks: writebacks.clone(),
        };
        crew_durable::write_json(&self.leftover_file(slug), &leftover)
    }

    /// A name for a new archive. Names sort by time.
    pub fn archive_name(label: &str, now: Timestamp) -> String {
        format!("{}-{label}", now.strftime(ARCHIVE_TIME)).replace('.', "_")
    }

    pub fn archived_at(directory: &Path) -> Option<Timestamp> {
        let (time, _) = directory.file_name()?.to_str()?.split_once('-')?;
        let time = DateTime::strptime("%Y%m%dT%H%M%S%.f", time.replace('_', ".")).ok()?;
        Offset::UTC.to_timestamp(time).ok()
    }

    pub fn archive_directory(&self, slug: &Slug, name: &str) -> PathBuf {
        self.state_directory.join(format!("archive/{slug}/{name}"))
    }

    pub fn save_archived(&self, directory: &Path, record: &RunRecord) -> Result<(), Error> {
        crew_durable::write_json(&directory.join("record.json"), record)
    }

    pub fn archived_slugs(&self) -> Vec<Slug> {
        slugs_in(&self.state_directory.join("archive"), "").unwrap_or_default()
    }

    /// Newest first. An archived orphan has a directory but no record.
    pub fn archive_directories(&self, slug: &Slug) -> Vec<PathBuf> {
        let names = slugs_in(&self.archive_directory(slug, ""), "").unwrap_or_default();
        let newest_first = names.iter().rev();
        newest_first
            .map(|name| self.archive_directory(slug, &name.0))
            .collect()
    }

    /// Newest first.
    pub fn archives(&self, slug: &Slug) -> impl Iterator<Item = ArchivedRun> {
        let directories = self.archive_directories(slug).into_iter();
        directories.filter_map(|directory| read_archive(directory, slug))
    }

    /// The newest archive of each task that a typed name may mean.
    pub fn find_archived(&self, name: &str) -> Vec<ArchivedRun> {
        let slugs = self.archived_slugs();
        let newest = |slug| self.archives(slug).next();
        let mut archives: Vec<_> = slugs.iter().filter_map(newest).collect();
        let ids: Vec<_> = archives
            .iter()
            .map(|it| it.record.task_id.clone())
            .collect();
        let matching = TaskId::matching(name, &ids);
        archives.retain(|archive| matching.contains(&&archive.record.task_id));
        archives
    }

    /// The newest archive of each task, if it was made after `since`. Older ones are not read.
    pub fn archived_since(&self, since: Timestamp) -> Vec<ArchivedRun> {
        let recent = |slug: &Slug| {
            let directory = self.archive_directories(slug).into_iter().next()?;
            (Self::archived_at(&directory)? >= since).then(|| read_archive(directory, slug))?
        };
        self.archived_slugs().iter().filter_map(recent).collect()
    }
}

fn read_archive(directory: PathBuf, slug: &Slug) -> Option<ArchivedRun> {
    let record = read_record(&directory.join("record.json"), slug).ok()??;
    Some(ArchivedRun { directory, record })
}

fn read_record(path: &Path, slug: &Slug) -> Result<Option<RunRecord>, Unreadable> {
    let record: Option<RunRecord> =
        crew_durable::read_json(path).map_err(|error| unreadable(slug, path, error))?;
    let Some(mut record) = record else {
        return Ok(None);
    };
    if record.version != VERSION {
        return Err(Unreadable {
            slug: slug.clone(),
            path: path.to_owned(),
            cause: format!(
                "it has version {}, and this crew reads {VERSION}",
                record.version
            ),
        });
    }
    record.slug = slug.clone();
    if let Phase::Provisioning {
        previous: Some(previous),
        ..
    } = &mut record.phase
    {
        previous.slug = slug.clone();
    }
    Ok(Some(record))
}

fn unreadable(slug: &Slug, path: &Path, error: Error) -> Unreadable {
    Unreadable {
        slug: slug.clone(),
        path: path.to_owned(),
        cause: match error {
            Error::Damaged { cause, .. } => cause.to_string(),
            Error::Read { cause, .. } | Error::Write { cause, .. } => cause.to_string(),
        },
    }
}

fn slugs_in(directory: &Path, suffix: &str) -> Result<Vec<Slug>, Error> {
    let cannot_read = |cause| Error::Read {
        path: directory.to_owned(),
        cause,
    };
    let entries = match fs::read_dir(directory) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(cannot_read)?,
    };
    let mut slugs = Vec::new();
    for entry in entries {
        let name = entry.map_err(cannot_read)?.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(suffix));
        slugs.extend(
            stem.filter(|it| !it.starts_with('.'))
                .map(|it| Slug(it.to_owned())),
        );
    }
    slugs.sort();
    Ok(slugs)
}
