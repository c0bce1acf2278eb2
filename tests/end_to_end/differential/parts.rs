//! The random filters, relations and joins that queries are made of.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::tables::TABLES;

/// Whom a query is for. A seed gives both the same question.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Volley,
    Stock,
}

pub struct Generator {
    random: StdRng,
    aliases: usize,
    pub reader: Reader,
    /// Whether the query fixes the order of its rows.
    pub is_ordered: bool,
}

impl Generator {
    pub fn new(seed: usize, reader: Reader) -> Self {
        let random = StdRng::seed_from_u64(seed as u64);
        Self {
            random,
            aliases: 0,
            reader,
            is_ordered: false,
        }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())].clone()
    }

    /// One of `choices`, with `@` standing for `alias` and `#` for a small number.
    pub fn template(&mut self, alias: &str, choices: &[&str]) -> String {
        let number = self.pick(&[1, 2, 3, 7, 20]).to_string();
        self.pick(choices).replace('@', alias).replace('#', &number)
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    pub fn filter(&mut self, alias: &str) -> String {
        let filters = [
            "true",
            "@.g = 1",
            "@.k < # * 9",
            "@.k > # * 9",
            "@.j IN (1, #, 11)",
            "@.v BETWEEN # AND 150.25",
            "@.v * (1 - @.v) < -#",
            "@.s LIKE '%bab%0'",
            "@.s IN ('0', 'abab1', 'abababababab0') AND @.id % 3 <> 1",
            "@.d >= date '2020-02-10' AND @.g <> 2",
            "(@.k IS NULL OR @.id % # = 0)",
        ];
        self.template(alias, &filters)
    }

    /// A table or a subquery with a table's columns, and its alias.
    pub fn relation(&mut self) -> (String, String) {
        let (table, alias) = (self.pick(&TABLES).0, self.alias());
        if self.random.random_ratio(1, 20) {
            // Statistics show the first two to be empty, and not the third.
            let empty = [
                "blank",
                "(SELECT * FROM @ WHERE id < 0)",
                "(SELECT * FROM @ WHERE id % 2 = 2)",
            ];
            return (format!("{} {alias}", self.template(table, &empty)), alias);
        }
        let filter = self.filter(table);
        let filtered = format!("(SELECT * FROM @ WHERE {filter})");
        let shapes = [
            "@",
            "@",
            "@",
            &filtered,
            &filtered,
            "(SELECT min(id) id, k, max(j) j, min(g) g, sum(v) v, max(s) s, min(d) d
              FROM @ GROUP BY k)",
            "(SELECT id, j k, k j, g, v, s, d FROM @)",
            "(SELECT * FROM @ ORDER BY id DESC LIMIT # * 9)",
            "(SELECT * FROM @ ORDER BY v, id LIMIT 90 OFFSET #)",
            "(SELECT * FROM @ UNION ALL SELECT -1 - id, k, j, g, v, s, d FROM few)",
        ];
        (format!("{} {alias}", self.template(table, &shapes)), alias)
    }

    pub fn condition(&mut self, left: &str, right: &str) -> String {
        let conditions = [
            "<.k = @.k",
            "<.k = @.k",
            "<.k = @.k",
            "<.k = @.id",
            "<.j = @.id",
            "<.id = @.id AND <.s = @.s",
            "<.k = @.k AND <.g = @.g",
            "<.k = @.k AND <.j != @.j",
            "<.id + 1 = @.k",
            "(<.k IS NOT DISTINCT FROM @.id)",
            "(<.k IS NOT DISTINCT FROM @.k) AND <.j = @.j",
        ];
        self.template(right, &conditions).replace('<', left)
    }

    /// A FROM and WHERE clause, and two of its aliases.
    pub fn source(&mut self, joins: usize) -> (String, [String; 2]) {
        let (mut from, first) = self.relation();
        let mut aliases = vec![first];
        for _ in 0..joins {
            let kind = self.pick(&["", "", "", "", "", "LEFT", "RIGHT", "FULL"]);
            let (relation, alias) = self.relation();
            let earlier = self.pick(&aliases);
            let condition = self.condition(&earlier, &alias);
            from += &format!("\n{kind} JOIN {relation} ON {condition}");
            aliases.push(alias);
        }
        let [one, other, filtered] = [(); 3].map(|()| self.pick(&aliases));
        let filter = self.filter(&filtered);
        (format!("FROM {from}\nWHERE {filter}"), [one, other])
    }
}
