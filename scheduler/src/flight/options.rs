//! Flight's session options, which are Volley's settings. The Arrow crate lacks their messages.

use std::collections::BTreeMap;

use datafusion::error::Result;
use prost::{Message, Oneof};

use crate::Scheduler;
use crate::catalog::CATALOG;
use crate::sessions::Session;

const SCHEMA_SETTING: &str = "datafusion.catalog.default_schema";

/// `SetSessionOptionsRequest` and `GetSessionOptionsResult` alike.
#[derive(Clone, PartialEq, Message)]
pub struct SessionOptions {
    #[prost(btree_map = "string, message", tag = 1)]
    options: BTreeMap<String, OptionValue>,
}

#[derive(Clone, PartialEq, Message)]
struct OptionValue {
    /// None resets the option.
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5")]
    value: Option<Value>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Value {
    #[prost(string, tag = 1)]
    Text(String),
    #[prost(bool, tag = 2)]
    Switch(bool),
    #[prost(sfixed64, tag = 3)]
    Integer(i64),
    #[prost(double, tag = 4)]
    Float(f64),
    #[prost(message, tag = 5)]
    Texts(Texts),
}

#[derive(Clone, PartialEq, Message)]
struct Texts {
    #[prost(string, repeated, tag = 1)]
    values: Vec<String>,
}

/// `SetSessionOptionsResult`.
#[derive(Clone, PartialEq, Message)]
pub struct Refusals {
    #[prost(btree_map = "string, message", tag = 1)]
    errors: BTreeMap<String, Code>,
}

/// Any message that is one enum value, as `CloseSessionResult` is too.
#[derive(Clone, PartialEq, Message)]
pub struct Code {
    #[prost(int32, tag = 1)]
    value: i32,
}

pub const CLOSED: Code = Code { value: 1 };
const INVALID_NAME: Code = Code { value: 1 };
const INVALID_VALUE: Code = Code { value: 2 };

/// The setting that an option or a header stands for.
pub fn setting(name: &str) -> Option<&str> {
    match name {
        "schema" => Some(SCHEMA_SETTING),
        _ => (name.starts_with("volley.") || name.starts_with("datafusion.")).then_some(name),
    }
}

impl Value {
    fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Switch(switch) => switch.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => number.to_string(),
            Self::Texts(texts) => texts.values.join(","),
        }
    }
}

pub fn set(scheduler: &Scheduler, session: &Session, request: SessionOptions) -> Refusals {
    let known = scheduler.base.config_options().entries();
    let set_one = |name: &str, value: Option<String>| match setting(name) {
        None if name == "catalog" => value
            .is_some_and(|it| it != CATALOG)
            .then_some(INVALID_VALUE),
        Some(setting) if known.iter().any(|it| it.key == setting) => {
            let outcome =
                scheduler
                    .sessions
                    .set(session, &scheduler.base, setting.to_owned(), value);
            outcome.err().map(|_| INVALID_VALUE)
        }
        _ => Some(INVALID_NAME),
    };
    let errors = request
        .options
        .into_iter()
        .filter_map(|(name, OptionValue { value })| {
            set_one(&name, value.map(Value::text)).map(|refusal| (name, refusal))
        });
    Refusals {
        errors: errors.collect(),
    }
}

/// The catalog, the schema, and whatever differs from its default.
pub fn get(scheduler: &Scheduler, session: &Session) -> Result<SessionOptions> {
    let resolver = scheduler.resolver(session, Default::default())?;
    let schema = resolver
        .state
        .config_options()
        .catalog
        .default_schema
        .clone();
    let place = [
        ("catalog".to_owned(), CATALOG.to_owned()),
        ("schema".to_owned(), schema),
    ];
    let options = resolver
        .options
        .into_iter()
        .chain(place)
        .map(|(name, text)| {
            let value = Some(Value::Text(text));
            (name, OptionValue { value })
        });
    Ok(SessionOptions {
        options: options.collect(),
    })
}
