//! The JSON Schemas of crew's output.
//!
//! Deriving them takes time to compile, so only a debug build does it, to write and check the
//! files in `schemas/`. Every build installs those files.

macro_rules! published {
    ($name:literal) => {
        ($name, include_str!(concat!("../../schemas/", $name)))
    };
}

/// The name and the text of each file.
pub(crate) const PUBLISHED: [(&str, &str); 4] = [
    published!("crew.status.schema.json"),
    published!("crew.task-status.schema.json"),
    published!("crew.fleet-status.schema.json"),
    published!("crew.log-line.schema.json"),
];

/// What [`PUBLISHED`] must be, going by the types.
#[cfg(debug_assertions)]
pub(crate) fn generated() -> impl Iterator<Item = (&'static str, String)> {
    let schemas = [
        crew_status::json_schema::<crew_status::Report>(),
        crew_status::json_schema::<crew_status::TaskReport>(),
        crew_status::json_schema::<crew_status::fleet::FleetReport>(),
        crew_logging::json_schema(),
    ];
    let names = PUBLISHED.into_iter().map(|(name, _)| name);
    names.zip(schemas.map(|schema| format!("{schema:#}\n")))
}

#[cfg(all(test, debug_assertions))]
mod tests {
    #[test]
    fn the_published_schemas_are_current() {
        for ((name, generated), (_, published)) in super::generated().zip(super::PUBLISHED) {
            assert!(
                generated == published,
                "schemas/{name} is out of date; run: cargo run -q -- manual --schemas schemas"
            );
        }
    }
}
