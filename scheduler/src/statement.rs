//! From one statement to its answer: what kind it is, and who computes its rows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{config_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, Statement};
use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::ast::{self, KillType};
use volley_operators::{Plan, options};
use volley_planner::{Query, Settings, client_schema, parameters, plan_about_cluster};

use volley_proto::QueryId;

use crate::Scheduler;
use crate::catalog::Resolver;
use crate::execution::Deadline;
use crate::sessions::Token;

/// A planned statement, whose rows are computed when the client asks for them.
pub enum Answer {
    /// The statement has had its effect, and has no rows.
    Done,
    Rows(RecordBatch),
    /// A question about the cluster or the catalog, which needs no executor.
    Local(Plan, Arc<TaskContext>, Deadline),
    OnCluster {
        sql: String,
        query: Box<Query>,
        purpose: Purpose,
        deadline: Deadline,
    },
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Rows,
    Explain { analyze: bool },
}

impl Answer {
    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::Done => Arc::new(Schema::empty()),
            Self::Rows(rows) => rows.schema(),
            Self::Local(plan, ..) => plan.schema(),
            Self::OnCluster { query, purpose, .. } => match purpose {
                Purpose::Rows => query.schema(),
                Purpose::Explain { .. } => explain_schema(),
            },
        }
    }
}

pub fn explain_schema() -> SchemaRef {
    let fields = ["plan_type", "plan"].map(|name| Field::new(name, DataType::Utf8, false));
    Arc::new(Schema::new(fields.to_vec()))
}

fn query_to_kill(statement: &Parsed) -> Option<QueryId> {
    let Parsed::Statement(statement) = statement else {
        return None;
    };
    match **statement {
        ast::Statement::Kill {
            modifier: None | Some(KillType::Query),
            id,
        } => Some(id),
        _ => None,
    }
}

impl Scheduler {
    pub(crate) fn resolver(&self, session: &Token) -> Result<Resolver> {
        let (options, catalog) = (self.sessions.options(session), self.catalog.snapshot());
        Resolver::new(&self.base, options, catalog, Arc::clone(&self.cluster))
    }

    /// The columns of the statement's result, and its parameters. Nothing runs.
    pub(crate) async fn describe(&self, session: &Token, sql: &str) -> Result<(Schema, Schema)> {
        let resolver = self.resolver(session)?;
        let (statement, paths) = resolver.parse(sql)?;
        if query_to_kill(&statement).is_some() {
            return Ok((Schema::empty(), Schema::empty()));
        }
        let (state, plan) = resolver.plan_parsed(statement, paths).await?;
        let parameters = parameters::schema(&plan)?;
        let columns = match plan {
            // JDBC takes a statement without columns for an update.
            LogicalPlan::Ddl(_)
            | LogicalPlan::Statement(_)
            | LogicalPlan::Dml(_)
            | LogicalPlan::Copy(_) => Schema::empty(),
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => Schema::clone(&explain_schema()),
            query if !parameters.fields().is_empty() => client_schema(query.schema().as_arrow()),
            // Coercion can change a column's type.
            query => {
                let options = state.config_options();
                let query = state
                    .analyzer()
                    .execute_and_check(query, options, |_, _| ())?;
                client_schema(query.schema().as_arrow())
            }
        };
        Ok((columns, parameters))
    }

    /// Plans a query; carries out any other statement.
    pub(crate) async fn submit(
        &self,
        session: &Token,
        sql: String,
        parameters: &[RecordBatch],
    ) -> Result<Answer> {
        let resolver = self.resolver(session)?;
        let deadline =
            Deadline::after(Settings::of(resolver.state.config_options()).statement_timeout);
        let (statement, paths) = resolver.parse(&sql)?;
        if let Some(query) = query_to_kill(&statement) {
            return self.cluster.kill(query).map(|()| Answer::Done);
        }
        let (state, plan) = resolver.plan_parsed(statement, paths).await?;
        let (plan, purpose) = match plan {
            LogicalPlan::Explain(explain) => (explain.plan, Purpose::Explain { analyze: false }),
            LogicalPlan::Analyze(analyze) => (analyze.input, Purpose::Explain { analyze: true }),
            other => (Arc::new(other), Purpose::Rows),
        };
        let plan = match (Arc::unwrap_or_clone(plan), purpose) {
            (LogicalPlan::Ddl(statement), Purpose::Rows) => {
                self.catalog.apply(statement, &resolver).await?;
                return Ok(Answer::Done);
            }
            (LogicalPlan::Statement(statement), Purpose::Rows) => {
                self.change_session(session, statement, &state)?;
                return Ok(Answer::Done);
            }
            (
                LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) | LogicalPlan::Show(_),
                Purpose::Explain { .. },
            ) => {
                return not_impl_err!("EXPLAIN of anything but a query");
            }
            (LogicalPlan::Dml(_) | LogicalPlan::Copy(_), _) => {
                return not_impl_err!("writing; this version only reads tables");
            }
            (query, _) => parameters::bind(query, parameters)?,
        };
        if let Purpose::Rows = purpose
            && let Some(plan) = plan_about_cluster(&state, &plan).await?
        {
            return Ok(Answer::Local(plan, state.task_ctx(), deadline));
        }
        let query = deadline
            .bound(Query::plan(state, resolver.options, &plan))
            .await?;
        Ok(Answer::OnCluster {
            sql,
            query: Box::new(query),
            purpose,
            deadline,
        })
    }

    fn change_session(
        &self,
        session: &Token,
        statement: Statement,
        state: &SessionState,
    ) -> Result<()> {
        let (name, value) = match statement {
            Statement::SetVariable(set) => (set.variable, Some(set.value)),
            Statement::ResetVariable(reset) => (reset.variable, None),
            Statement::TransactionStart(_) | Statement::TransactionEnd(_) => {
                return not_impl_err!("transactions; each statement stands alone");
            }
            other => return not_impl_err!("{}; prepare through the driver", other.name()),
        };
        if name.starts_with("datafusion.runtime.") {
            return config_err!("{name} is not a session's to set; see `volley executor --help`");
        }
        let known = || {
            state
                .config_options()
                .entries()
                .iter()
                .any(|it| it.key == name)
        };
        match &value {
            Some(value) => drop(options::apply(
                state,
                &[(name.clone(), value.clone())].into(),
            )?),
            None if known() => {}
            None => return config_err!("there is no setting {name}"),
        }
        self.sessions.set(session, name, value)
    }
}
