//! Marks the select lists that need Volley's planner, and leaves all others as they are.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};

use datafusion::sql::parser::Statement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, FunctionArg, FunctionArguments, Ident, Query, Select,
    SelectFlavor, SelectItem, Value, VisitMut, VisitorMut,
};

use super::resolve::Resolver;
use super::{Mark, Name, OPERATOR};
use crate::parse::visit;

/// The planner for the marks, if any were made.
pub fn mark(statement: &mut Statement, folds_case: bool) -> Option<Resolver> {
    let mut lists = Lists {
        names: IdentNormalizer::new(folds_case),
        marks: Vec::new(),
    };
    let Continue(()) = visit(statement, &mut lists);
    (!lists.marks.is_empty()).then(|| Resolver::new(lists.marks))
}

struct Lists {
    names: IdentNormalizer,
    marks: Vec<Mark>,
}

impl Lists {
    fn wrap(&mut self, expr: &mut Expr, mark: Mark) {
        let index = Value::Number(self.marks.len().to_string(), false);
        self.marks.push(mark);
        // In some places, such as before `AT TIME ZONE`, DataFusion takes no bare operator.
        *expr = Expr::Nested(Box::new(Expr::BinaryOp {
            left: Box::new(take(expr)),
            op: BinaryOperator::Custom(OPERATOR.to_owned()),
            right: Box::new(Expr::value(index)),
        }));
    }
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

impl VisitorMut for Lists {
    type Break = Infallible;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        // DataFusion would give `FROM t` no columns.
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        let list = self.marks.len();
        let mut references = References {
            lists: self,
            list,
            aliases: HashSet::new(),
            unmarked: HashSet::new(),
            depth: 0,
            subqueries: 0,
        };
        let mut names = Vec::new();
        let mut unnamed_subqueries = 0;
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    let Continue(()) = expr.visit(&mut references);
                    let alias = references.lists.names.normalize(alias.clone());
                    references.aliases.insert(alias.clone());
                    names.push(Name::Alias(alias));
                }
                SelectItem::UnnamedExpr(expr) => {
                    let text = (!references.aliases.is_empty()).then(|| match &expr {
                        Expr::Identifier(name) => references.lists.names.normalize(name.clone()),
                        _ => expr.to_string(),
                    });
                    references.subqueries = 0;
                    let Continue(()) = expr.visit(&mut references);
                    unnamed_subqueries += references.subqueries.min(1);
                    names.push(Name::Unnamed(text));
                }
                _ => {}
            }
        }
        let Continue(()) = select.named_window.visit(&mut references);
        // Subqueries are named for their column, so two are often both `count(*)`.
        if self.marks.len() == list && unnamed_subqueries < 2 {
            return Continue(());
        }
        let items = select.projection.iter_mut().filter_map(|item| match item {
            SelectItem::ExprWithAlias { expr, .. } | SelectItem::UnnamedExpr(expr) => Some(expr),
            _ => None,
        });
        for (position, (expr, name)) in items.zip(names).enumerate() {
            self.wrap(
                expr,
                Mark::Item {
                    list,
                    position,
                    name,
                },
            );
        }
        Continue(())
    }
}

/// Marks the names in one list that match an earlier alias.
struct References<'a> {
    lists: &'a mut Lists,
    list: usize,
    aliases: HashSet<String>,
    /// Names to leave alone, such as those of fields and arguments, which the tree holds as expressions.
    unmarked: HashSet<*const Expr>,
    /// In subqueries, which have their own lists.
    depth: usize,
    subqueries: usize,
}

impl References<'_> {
    fn reference(&self, expr: &Expr) -> Option<Mark> {
        let path: &[Ident] = match expr {
            _ if self.unmarked.contains(&std::ptr::from_ref(expr)) => return None,
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(path) => path,
            _ => return None,
        };
        let mut path = path.iter().map(|it| self.lists.names.normalize(it.clone()));
        let alias = path.next().filter(|name| self.aliases.contains(name))?;
        Some(Mark::Reference {
            list: self.list,
            alias,
            fields: path.collect(),
        })
    }

    fn is_idle(&self) -> bool {
        self.depth > 0 || self.aliases.is_empty()
    }
}

impl VisitorMut for References<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth += 1;
        self.subqueries += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            _ if self.is_idle() => {}
            // DataFusion refuses a tuple that starts with an operator, and here only a tuple will do.
            Expr::InSubquery { expr, .. } => {
                if let Expr::Tuple(values) = &**expr {
                    self.unmarked.extend(values.first().map(std::ptr::from_ref));
                }
            }
            // Elsewhere a tuple means a struct.
            Expr::Tuple(values) if values.first().and_then(|it| self.reference(it)).is_some() => {
                let (values, fields) = (std::mem::take(values), Vec::new());
                *expr = Expr::Struct { values, fields };
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                if self.reference(root).is_some() {
                    join_path(root, access_chain);
                }
                for access in access_chain {
                    if let AccessExpr::Dot(field) = access {
                        self.unmarked.insert(field);
                    }
                }
            }
            Expr::Function(call) => {
                if let FunctionArguments::List(list) = &call.args {
                    for argument in &list.args {
                        if let FunctionArg::ExprNamed { name, .. } = argument {
                            self.unmarked.insert(name);
                        }
                    }
                }
            }
            _ => {}
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if !self.is_idle()
            && let Some(mark) = self.reference(expr)
        {
            self.lists.wrap(expr, mark);
        }
        Continue(())
    }
}

/// In `t.tags[1]`, the name to look up is `t.tags`, though the parser makes `t` the root.
fn join_path(root: &mut Expr, chain: &mut Vec<AccessExpr>) {
    let Expr::Identifier(first) = root else {
        return;
    };
    let names = chain.iter().map_while(|access| match access {
        AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
        _ => None,
    });
    let path = Vec::from_iter([&*first].into_iter().chain(names).cloned());
    if path.len() > 1 {
        chain.drain(..path.len() - 1);
        *root = Expr::CompoundIdentifier(path);
    }
}
