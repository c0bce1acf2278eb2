//! How one statement finds its tables: in a snapshot of the catalog, or at a quoted path.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProviderList, SchemaProvider,
};
use datafusion::common::{ResolvedTableReference, TableReference, internal_err, plan_err};
use datafusion::datasource::{TableType, ViewTable};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement as Parsed;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use volley_operators::options::{self, Options};
use volley_storage::{FileTable, Table};

use super::{CATALOG, Definitions, Entry, SYSTEM, system};
use crate::cluster::Cluster;

const MAX_VIEW_DEPTH: usize = 64;

/// A session's view of the catalog at one moment.
#[derive(Debug, Clone)]
pub struct Resolver {
    /// `base` with `options` applied; it knows no tables.
    pub state: SessionState,
    pub options: Options,
    base: SessionState,
    definitions: Arc<Definitions>,
    cluster: Arc<Cluster>,
    /// The views that are being expanded, outermost first.
    views: Vec<String>,
}

impl Resolver {
    pub fn new(
        base: &SessionState,
        options: Options,
        definitions: Arc<Definitions>,
        cluster: Arc<Cluster>,
    ) -> Result<Self> {
        let mut state = options::apply(base, &options)?;
        state.mark_start_execution();
        Ok(Self {
            state,
            options,
            base: base.clone(),
            definitions,
            cluster,
            views: Vec::new(),
        })
    }

    pub(super) fn on(&self, definitions: Arc<Definitions>) -> Self {
        Self {
            definitions,
            ..self.clone()
        }
    }

    pub(super) fn full_name(&self, name: TableReference) -> ResolvedTableReference {
        let defaults = &self.state.config_options().catalog;
        name.resolve(&defaults.default_catalog, &defaults.default_schema)
    }

    pub fn parse(&self, sql: &str) -> Result<(Parsed, BTreeSet<String>)> {
        volley_planner::parse(sql, self.state.config_options())
    }

    /// One statement's logical plan, and the state in which it is to be planned further.
    pub async fn plan(&self, sql: &str) -> Result<(SessionState, LogicalPlan)> {
        let (statement, paths) = self.parse(sql)?;
        self.plan_parsed(statement, paths).await
    }

    pub async fn plan_parsed(
        &self,
        statement: Parsed,
        paths: BTreeSet<String>,
    ) -> Result<(SessionState, LogicalPlan)> {
        let lookup = self.lookup(paths);
        let catalogs = MemoryCatalogProviderList::new();
        catalogs.register_catalog(CATALOG.to_owned(), Arc::new(lookup.clone()));
        let mut state = self.state.clone();
        state.register_catalog_list(Arc::new(catalogs));
        match state.statement_to_plan(statement).await {
            Ok(plan) => Ok((state, plan)),
            // Why a table was not found says more than that it was not.
            Err(error) => Err(lookup.0.first_error.lock().take().unwrap_or(error)),
        }
    }

    /// The catalog, for listing it.
    pub fn catalog(&self) -> impl CatalogProvider {
        self.lookup(BTreeSet::new())
    }

    fn lookup(&self, paths: BTreeSet<String>) -> Lookup {
        Lookup(Arc::new(Statement {
            resolver: self.clone(),
            paths,
            first_error: Mutex::default(),
        }))
    }

    pub(super) fn table<'a>(
        &'a self,
        schema: &'a str,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Table>>> {
        Box::pin(async move {
            match self.definitions.get(schema, name).map(Arc::as_ref) {
                Some(Entry::Table(table)) => table.open(&self.state).map(Some),
                Some(Entry::View { sql, options }) => {
                    let view = self.view(format!("{schema}.{name}"), sql, options);
                    view.await.map(Some)
                }
                None if schema == SYSTEM => system::table(name, &self.cluster),
                None => Ok(None),
            }
        })
    }

    async fn view(&self, name: String, sql: &str, options: &Options) -> Result<Table> {
        if self.views.contains(&name) {
            return plan_err!("view {name} refers to itself");
        }
        if self.views.len() >= MAX_VIEW_DEPTH {
            return plan_err!("views are nested more than {MAX_VIEW_DEPTH} deep");
        }
        let mut inner = self.clone();
        inner.state = options::apply(&self.base, options)?;
        inner.views.push(name.clone());
        let planned = inner.plan(sql).await;
        match planned.map_err(|error| error.context(format!("view {name}")))? {
            (_, LogicalPlan::Ddl(DdlStatement::CreateView(view))) => {
                let plan = Arc::unwrap_or_clone(view.input);
                Ok(Arc::new(ViewTable::new(plan, view.definition)))
            }
            _ => internal_err!("view {name} is not stored as a view"),
        }
    }
}

#[derive(Debug)]
struct Statement {
    resolver: Resolver,
    /// The table names in it that are written as paths.
    paths: BTreeSet<String>,
    first_error: Mutex<Option<DataFusionError>>,
}

#[derive(Debug, Clone)]
struct Lookup(Arc<Statement>);

impl CatalogProvider for Lookup {
    fn schema_names(&self) -> Vec<String> {
        let schemas = self.0.resolver.definitions.schemas.keys().cloned();
        schemas.chain([SYSTEM.to_owned()]).collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let exists = name == SYSTEM || self.0.resolver.definitions.schemas.contains_key(name);
        exists.then(|| {
            Arc::new(Schema {
                name: name.to_owned(),
                statement: Arc::clone(&self.0),
            }) as _
        })
    }
}

#[derive(Debug)]
struct Schema {
    name: String,
    statement: Arc<Statement>,
}

impl Schema {
    async fn find(&self, name: &str) -> Result<Option<Table>> {
        let Statement {
            resolver, paths, ..
        } = &*self.statement;
        match resolver.table(&self.name, name).await? {
            None if paths.contains(name) => {
                let files = FileTable::at_path(&resolver.state, name).await?;
                files.open(&resolver.state).map(Some)
            }
            found => Ok(found),
        }
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        let definitions = &self.statement.resolver.definitions;
        definitions.get(&self.name, name).map(Arc::as_ref)
    }
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        match self.statement.resolver.definitions.schemas.get(&self.name) {
            Some(tables) => tables.keys().cloned().collect(),
            None => system::TABLES.map(str::to_owned).into(),
        }
    }

    /// Never fails, so that a broken view can be replaced and does not break listings.
    async fn table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.find(name).await.unwrap_or_else(|error| {
            self.statement.first_error.lock().get_or_insert(error);
            None
        }))
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.table_exist(name).then(|| match self.entry(name) {
            Some(Entry::Table(_)) => TableType::Base,
            _ => TableType::View,
        }))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.entry(name).is_some() || self.name == SYSTEM && system::TABLES.contains(&name)
    }
}
