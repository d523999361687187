//! From a file to a `Config` with its defaults applied and its paths absolute.

use std::path::{Path, PathBuf};

use crew_process::Environment;

use crate::{Config, Document, Error, Paths, absolute_path, validate};

impl Config {
    pub fn load(file: &Path, environment: &Environment) -> Result<Self, Error> {
        Self::parse(&crate::read_text(file)?, file, environment)
    }

    /// Reads `text` as if `file` held it.
    pub fn parse(text: &str, file: &Path, environment: &Environment) -> Result<Self, Error> {
        let document = Document::parse(text, file)?;
        validate::sections(&document)?;
        let mut config: Self = document.deserialize()?;
        config.file = std::path::absolute(file).map_err(|cause| Error::Unreadable {
            file: file.to_owned(),
            cause,
        })?;
        for source in &mut config.sources {
            if source.name.is_empty() {
                source.name.clone_from(&source.kind);
            }
        }
        for forge in config.forges.iter_mut().filter(|it| it.name.is_empty()) {
            forge.name.clone_from(&forge.kind);
        }
        validate::values(&config, &document)?;
        config.adopt_other_names();
        let home = Paths::from_environment(environment).home;
        config.make_paths_absolute(&home);
        validate::worktree_directory(&config, &home, &document)?;
        Ok(config)
    }

    /// The directory that holds one workspace per task.
    pub fn worktree_directory(&self) -> PathBuf {
        match &self.workspace.worktree_directory {
            Some(directory) => directory.clone(),
            None => self.workspace.base_directory.join(".groundcrew/worktrees"),
        }
    }

    /// The directory at which this config's relative paths start.
    pub fn directory(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new("/"))
    }

    pub fn log_file(&self, paths: &Paths) -> PathBuf {
        self.logging
            .file
            .clone()
            .unwrap_or_else(|| paths.log_file())
    }

    /// What agents go by if crew pushes for them: no credential is theirs unless it is named.
    pub fn for_agents_on_a_forge(&self) -> Self {
        let mut config = self.clone();
        config.sandbox.pass_environment.get_or_insert_default();
        config.sandbox.ssh_agent.get_or_insert(false);
        config
    }

    /// Moves each value from groundcrew v2's name of its key to the name that crew reads.
    fn adopt_other_names(&mut self) {
        for source in &mut self.sources {
            source.agent = source.agent_profile.take().or(source.agent.take());
        }
        let profiles = self.agents.iter_mut().flat_map(|it| &mut it.profiles);
        for profile in profiles.flatten() {
            profile.preset = profile.kind.take().or(profile.preset.take());
        }
    }

    fn make_paths_absolute(&mut self, home: &Path) {
        let directory = self.directory().to_owned();
        let paths = std::iter::once(&mut self.workspace.base_directory)
            .chain(&mut self.workspace.worktree_directory)
            .chain(&mut self.sandbox.read_only_directories)
            .chain(&mut self.sandbox.writable_directories)
            .chain(&mut self.prompts.prompt_file)
            .chain(&mut self.logging.file);
        for path in paths {
            *path = absolute_path(path, &directory, home);
        }
    }
}
