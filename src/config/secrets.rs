//! Secrets come from the environment, `secrets.env` and 1Password, never from the config.

use std::collections::BTreeMap;
use std::fmt;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crew_process::{Cancellation, Environment, Invocation, find_program};

use crate::paths::variable;
use crate::{Error, Paths, is_variable_name, read_text};

pub const FLEET_URL: &str = "GROUNDCREW_FLEET_URL";
pub const FLEET_URL_RULE: &str = "only crew itself gets GROUNDCREW_FLEET_URL; remove it here";

/// Long enough for a person to answer 1Password's unlock prompt.
const ONE_PASSWORD_TIMEOUT: Duration = Duration::from_secs(60);

/// Clones share what 1Password has answered.
#[derive(Clone)]
pub struct Secrets {
    environment: Environment,
    from_file: BTreeMap<String, String>,
    by_reference: Arc<Mutex<BTreeMap<String, String>>>,
}

impl Secrets {
    /// Reads `secrets.env`, which need not exist.
    pub fn load(paths: &Paths, environment: &Environment) -> Result<Self, Error> {
        let file = paths.secrets_file();
        let from_file = match read_text(&file) {
            Err(Error::Unreadable { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                BTreeMap::new()
            }
            text => parse(&text?, &file)?,
        };
        Ok(Self {
            environment: environment.clone(),
            from_file,
            by_reference: Arc::default(),
        })
    }

    /// The secret's value; an empty one counts as unset. This may wait for the `op` CLI.
    pub fn resolve(&self, name: &str) -> Result<Option<String>, Error> {
        let value = variable(&self.environment, name)
            .map(|value| value.to_string_lossy().into_owned())
            .or_else(|| self.from_file.get(name).cloned())
            .filter(|value| !value.is_empty());
        match value {
            Some(reference) if reference.starts_with("op://") => self
                .read_reference(reference)
                .map(Some)
                .map_err(|problem| Error::Secret {
                    name: name.to_owned(),
                    problem,
                }),
            plain => Ok(plain),
        }
    }

    fn read_reference(&self, reference: String) -> Result<String, String> {
        // Held across the call, so that two sources do not raise two unlock prompts.
        let mut known = self
            .by_reference
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = known.get(&reference) {
            return Ok(value.clone());
        }
        let program = find_program("op", &self.environment)
            .ok_or("the `op` CLI is not on PATH; install it, or set the value itself")?;
        let output = Invocation::new(program, &self.environment)
            .arguments(["read", "--no-newline", &reference])
            .timeout(ONE_PASSWORD_TIMEOUT)
            .run(&Cancellation::new())
            .map_err(|error| error.to_string())?;
        let value = String::from_utf8_lossy(&output.stdout);
        let value = value.trim_end_matches(['\r', '\n']);
        if !output.status.success() || value.is_empty() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(format!(
                "`op read` gave no value ({}); run `op signin` and check the reference {reference}",
                said.trim().escape_debug()
            ));
        }
        known.insert(reference, value.to_owned());
        Ok(value.to_owned())
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Secrets").finish_non_exhaustive()
    }
}

/// `NAME=value` lines. Nothing is expanded, since `$` and `\` occur in real tokens, and no error
/// quotes the line, since it may hold a secret.
fn parse(text: &str, file: &Path) -> Result<BTreeMap<String, String>, Error> {
    let mut secrets = BTreeMap::new();
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let invalid = |key: &str, problem: &str| Error::Invalid {
            file: file.to_owned(),
            line: index + 1,
            key: key.to_owned(),
            problem: problem.to_owned(),
        };
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line
            .strip_prefix("export ")
            .unwrap_or(line)
            .split_once('=')
            .map(|(name, value)| (name.trim(), value))
            .filter(|(name, _)| is_variable_name(name))
            .ok_or_else(|| invalid("", "write NAME=value, or start the line with #"))?;
        let value = unquote(value).map_err(|problem| invalid(name, problem))?;
        if secrets.insert(name.to_owned(), value.to_owned()).is_some() {
            return Err(invalid(name, "is set twice; keep one"));
        }
    }
    Ok(secrets)
}

fn unquote(written: &str) -> Result<&str, &'static str> {
    let value = written.trim_start();
    match value.chars().next() {
        Some(quote @ ('"' | '\'')) => value[1..]
            .split_once(quote)
            .filter(|(_, rest)| rest.is_empty() || rest.trim_start().starts_with('#'))
            .map(|(quoted, _)| quoted)
            .ok_or("the value must end at its closing quote, on the same line"),
        Some('“' | '‘') => Err("replace the curly quotes with straight ones"),
        _ => {
            let comment = [" #", "\t#"]
                .iter()
                .filter_map(|start| written.find(start))
                .min();
            Ok(written[..comment.unwrap_or(written.len())].trim())
        }
    }
}
