//! What the user has told crew: the config file, the secrets, and where crew keeps things.
//!
//! Everything takes the environment as an argument, because a command may be served by
//! another process than the one that it was typed into.

mod error;
mod jsonc;
mod load;
mod locate;
mod outline;
mod paths;
mod secrets;
mod settings;
mod syntax;
mod text;
mod validate;

pub use error::Error;
pub use jsonc::{Document, nearest};
pub use locate::{FILE_NAME, find_v1_config};
pub use paths::{Paths, absolute_path};
pub use secrets::{FLEET_URL, FLEET_URL_RULE, Secrets};
pub use settings::{
    Agents, Budget, Config, Fleet, Forge, Git, Landing, LandingMethod, Logging, Notifications,
    Orchestrator, PRESETS, Presenter, Profile, Prompts, Repository, Sandbox, Source, WorkflowMode,
    Workspace,
};
pub use syntax::is_variable_name;
pub use text::read_text;

/// Whether `GROUNDCREW_SANDBOX=off`. Any other value leaves the sandbox on.
pub fn sandbox_is_off(environment: &crew_process::Environment) -> bool {
    paths::variable(environment, "GROUNDCREW_SANDBOX").is_some_and(|value| value == "off")
}

/// The JSON Schema of `crew.config.jsonc`, for editors.
pub fn json_schema() -> serde_json::Value {
    schemars::generate::SchemaSettings::draft07()
        .with_transform(schemars::transform::RecursiveTransform(
            |schema: &mut schemars::Schema| {
                // An editor would offer `null` as the value to insert.
                if schema
                    .get("default")
                    .is_some_and(serde_json::Value::is_null)
                {
                    schema.remove("default");
                }
            },
        ))
        .into_generator()
        .into_root_schema_for::<Config>()
        .to_value()
}
