//! Makes every flag of every command a `VOLLEY_*` variable and a key of `--config FILE` too.
//!
//! The command line is parsed twice. The first pass finds the command, its explicit flags and the
//! file, and answers `--help`, which therefore never shows a configured value. The second has the
//! configured values as its defaults, so clap checks them as it checks flags.

mod file;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use file::File;

const CONFIG_FLAG: &str = "config";

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// Where a value comes from, strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Flag,
    Variable,
    CommandTable,
    TopLevel,
}

struct Setting {
    layer: Layer,
    /// The variable or the key, for messages.
    origin: String,
    values: Vec<OsString>,
}

/// Parses `arguments`, filling the flags they leave out from the environment, then the file.
/// A request for help and a mistake on the command line come back as a [`clap::Error`].
pub fn parse(
    command: Command,
    arguments: &[OsString],
    environment: Environment,
) -> Result<ArgMatches> {
    let with_config = |command: Command| name_variables_in_help(with_config_flag(command));
    let explicit = with_config(command.clone()).try_get_matches_from(arguments)?;

    let environment = |name: &str| environment(name).filter(|value| !value.is_empty());
    let path = explicit.get_one::<PathBuf>(CONFIG_FLAG).cloned();
    let file = match path.or_else(|| environment(&variable(CONFIG_FLAG)).map(PathBuf::from)) {
        Some(path) => File::read(&path, &command)?,
        None => File::default(),
    };
    let mut layers = Layers {
        environment: &environment,
        file,
        table: explicit.subcommand_name().unwrap_or_default(),
        origins: HashMap::new(),
    };
    let configured = layers.apply(command, &explicit)?;
    with_config(configured)
        .try_get_matches_from(arguments)
        .map_err(|error| layers.blame(&error))
}

pub fn with_config_flag(command: Command) -> Command {
    let config = Arg::new(CONFIG_FLAG)
        .long(CONFIG_FLAG)
        .global(true)
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help("TOML file whose keys are spelled like the flags");
    command.arg(config)
}

/// The variables that configure `command`.
pub fn variables(command: &Command) -> impl Iterator<Item = String> {
    let flags = command.get_arguments().filter_map(flag_name);
    flags.chain([CONFIG_FLAG]).map(variable)
}

fn variable(flag: &str) -> String {
    format!("VOLLEY_{}", flag.to_uppercase().replace('-', "_"))
}

/// The name to configure `arg` by. Hidden flags are for Volley's own child processes.
fn flag_name(arg: &Arg) -> Option<&str> {
    arg.get_long().filter(|_| !arg.is_hide_set())
}

fn name_variables_in_help(command: Command) -> Command {
    command
        .mut_subcommands(name_variables_in_help)
        .mut_args(|mut arg| {
            let Some(name) = flag_name(&arg).map(variable) else {
                return arg;
            };
            if let Some(help) = arg.get_long_help().cloned() {
                arg = arg.long_help(format!("{help} [env: {name}]"));
            }
            let help = arg.get_help().cloned().unwrap_or_default();
            arg.help(format!("{help} [env: {name}]"))
        })
}

struct Layers<'a> {
    environment: Environment<'a>,
    file: File,
    /// The file's table for the command that runs.
    table: &'a str,
    /// Where each configured flag got its value.
    origins: HashMap<String, String>,
}

impl Layers<'_> {
    /// Sets the defaults of `command`, and of the subcommands under it that `explicit` chose.
    fn apply(&mut self, mut command: Command, explicit: &ArgMatches) -> Result<Command> {
        let mut defaults = self.defaults(&command, explicit)?;
        command = command.mut_args(|arg| match defaults.remove(arg.get_id()) {
            Some(values) if matches!(arg.get_action(), ArgAction::SetTrue) => arg
                .value_parser(BoolishValueParser::new())
                .default_values(values),
            Some(values) => arg.default_values(values),
            None => arg,
        });
        if let Some((name, explicit)) = explicit.subcommand()
            && let Some(subcommand) = command.find_subcommand_mut(name)
        {
            *subcommand = self.apply(std::mem::take(subcommand), explicit)?;
        }
        Ok(command)
    }

    fn defaults(
        &mut self,
        command: &Command,
        explicit: &ArgMatches,
    ) -> Result<HashMap<clap::Id, Vec<OsString>>> {
        let settings: Vec<_> = command
            .get_arguments()
            .filter_map(|arg| Some((arg, self.strongest(arg, explicit)?)))
            .collect();
        let excludes = |one, other| command.get_arg_conflicts_with(one).contains(&other);

        let mut defaults = HashMap::new();
        for (arg, setting) in &settings {
            // Of two flags that exclude each other, the one from the stronger layer holds.
            let rival = settings
                .iter()
                .filter(|(other, _)| excludes(*arg, *other) || excludes(*other, *arg))
                .map(|(_, rival)| rival)
                .min_by_key(|rival| rival.layer);
            if setting.layer == Layer::Flag || rival.is_some_and(|it| it.layer < setting.layer) {
                continue;
            }
            let origin = &setting.origin;
            if let Some(rival) = rival.filter(|rival| rival.layer == setting.layer) {
                return Err(anyhow!("{origin} cannot be used with {}", rival.origin));
            }
            ensure!(
                setting.values.len() == 1 || matches!(arg.get_action(), ArgAction::Append),
                "{origin} takes one value"
            );
            let flag = arg.get_long().unwrap_or_default();
            self.origins.insert(format!("--{flag}"), origin.clone());
            defaults.insert(arg.get_id().clone(), setting.values.clone());
        }
        Ok(defaults)
    }

    fn strongest(&self, arg: &Arg, explicit: &ArgMatches) -> Option<Setting> {
        let flag = flag_name(arg)?;
        if explicit.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine) {
            return Some(Setting {
                layer: Layer::Flag,
                origin: format!("--{flag}"),
                values: Vec::new(),
            });
        }
        let name = variable(flag);
        match (self.environment)(&name) {
            Some(value) => Some(Setting {
                layer: Layer::Variable,
                origin: name,
                values: vec![value],
            }),
            None => self.file.setting(self.table, flag),
        }
    }

    /// Rewords clap's refusal of a configured value, which speaks of a flag that nobody typed.
    fn blame(&self, error: &clap::Error) -> anyhow::Error {
        let text = error.to_string();
        let reason = text.split("\n\n").next().unwrap_or_default();
        let reason = reason.trim_start_matches("error: ").replace("\n ", "");
        let usage = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        match usage.and_then(|usage| self.origins.get(usage.split(' ').next()?)) {
            Some(origin) => anyhow!("{origin}: {reason}"),
            None => anyhow!(reason),
        }
    }
}
