//! Random queries whose answers do not depend on the order in which rows arrive.

use rand::RngExt;
use rand::rngs::StdRng;

use super::TABLES;

pub struct Generator {
    random: StdRng,
    aliases: usize,
}

impl Generator {
    pub fn new(random: StdRng) -> Self {
        Self { random, aliases: 0 }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())].clone()
    }

    /// One of `choices`, with `@` standing for `alias` and `#` for a small number.
    fn template(&mut self, alias: &str, choices: &[&str]) -> String {
        let number = self.pick(&[1, 2, 3, 7, 20]).to_string();
        self.pick(choices).replace('@', alias).replace('#', &number)
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    fn filter(&mut self, alias: &str) -> String {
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
    fn relation(&mut self) -> (String, String) {
        let (table, alias) = (self.pick(&TABLES).0, self.alias());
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
            "(SELECT * FROM @ UNION ALL SELECT -1 - id, k, j, g, v, s, d FROM few)",
        ];
        (format!("{} {alias}", self.template(table, &shapes)), alias)
    }

    fn condition(&mut self, left: &str, right: &str) -> String {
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
    fn source(&mut self, joins: usize) -> (String, [String; 2]) {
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

    pub fn joins(&mut self) -> String {
        let joins = self.pick(&[1, 1, 2, 2, 3]);
        let (source, [one, other]) = self.source(joins);
        format!(
            "SELECT {one}.g, count(*), sum({other}.id), sum({one}.v), count({other}.s) {source}
             GROUP BY 1"
        )
    }

    pub fn subqueries(&mut self) -> String {
        let joins = self.pick(&[0, 1, 1]);
        let (mut source, aliases) = self.source(joins);
        for _ in 0..self.pick(&[1, 1, 2]) {
            let outer = self.pick(&aliases);
            let (relation, inner) = self.relation();
            let from = format!("FROM {relation} WHERE {}", self.filter(&inner));
            let related = format!("{from} AND {}", self.condition(&outer, &inner));
            let same_key = format!("{from} AND {inner}.k = {outer}.k");
            let not = self.pick(&["", "", "NOT"]);
            source += &self.pick(&[
                format!(" AND {not} EXISTS (SELECT 1 {related})"),
                format!(" AND {not} EXISTS (SELECT 1 {related})"),
                format!(" AND {outer}.k {not} IN (SELECT {inner}.k {from})"),
                format!(" AND {outer}.k {not} IN (SELECT k {from} GROUP BY k HAVING sum(v) > 90)"),
                format!(" AND ({outer}.g = 0 OR {not} EXISTS (SELECT 1 {same_key}))"),
                format!(" AND {outer}.v <= (SELECT avg({inner}.v) {same_key})"),
                format!(" AND {outer}.g >= (SELECT count(*) {same_key})"),
                format!(" AND {outer}.k < (SELECT max({inner}.id) / 2 {from})"),
            ]);
        }
        let [one, other] = aliases;
        format!("SELECT {one}.id a, {other}.s b {source}")
    }

    pub fn aggregates(&mut self) -> String {
        let joins = self.pick(&[0, 0, 1]);
        let (source, [one, other]) = self.source(joins);
        let keys = [
            "@.k",
            "@.k",
            "@.k, @.g",
            "@.s",
            "@.s, @.g",
            "@.d, @.j",
            "@.k % #",
            "ROLLUP (@.k, @.g)",
            "CUBE (@.g, @.j % 2)",
            "GROUPING SETS ((@.g), (@.s), (), (@.g))",
        ];
        let calls = [
            "sum(@.v)",
            "avg(@.v)",
            "sum(@.v * (1 - @.v) * (@.v + #))",
            "sum(CASE WHEN @.g = 1 THEN @.v ELSE 0 END)",
            "count(@.j)",
            "count(DISTINCT @.j)",
            "min(@.s)",
            "max(@.d)",
            "sum(@.id) FILTER (WHERE @.g > 1)",
            "array_agg(@.id ORDER BY @.id DESC)",
        ];
        let [first, second] = [(); 2].map(|()| self.template(&other, &calls));
        let keys = self.template(&one, &keys);
        let grouping = self.pick(&["", "GROUP BY @", "GROUP BY @", "GROUP BY @"]);
        let grouping = grouping.replace('@', &keys);
        format!("SELECT {first} a, {second} b, count(*) {source} {grouping}")
    }

    pub fn windows(&mut self) -> String {
        let (source, [row, _]) = self.source(0);
        let groups = self.template(&row, &["@.k", "@.g", "@.s, @.g", "@.j % #"]);
        let partition = format!("PARTITION BY {groups}");
        let with_ties = ["@.j", "@.v DESC", "@.s NULLS FIRST, @.d DESC", "@.k"];
        let with_ties = self.template(&row, &with_ties);
        let total = format!("{with_ties}, {row}.id");
        let by_peers = [
            "rank() OVER (?)",
            "dense_rank() OVER (?)",
            "percent_rank() OVER (?)",
            "cume_dist() OVER (?)",
            "sum(@.v) OVER (?)",
            "max(@.s) OVER (?)",
        ];
        let by_rows = [
            "row_number() OVER (?)",
            "ntile(#) OVER (?)",
            "lag(@.v, #) OVER (?)",
            "lead(@.s, # * 9, 'none') OVER (?)",
            "first_value(@.j) OVER (?)",
            "avg(@.v) OVER (? ROWS UNBOUNDED PRECEDING)",
            "count(@.g) OVER (? ROWS UNBOUNDED PRECEDING)",
            "sum(@.id) OVER (? ROWS BETWEEN # PRECEDING AND 2 FOLLOWING)",
            "min(@.v) OVER (? ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        ];
        let (calls, order) = self.pick(&[(&by_peers[..], &with_ties), (&by_rows, &total)]);
        let window = format!("{} ORDER BY {order}", self.pick(&["", "", &partition]));
        let call = self.template(&row, calls).replace('?', &window);
        let (rank, order) = self.pick(&[("row_number", &total), ("rank", &with_ties)]);
        let rank = format!("{rank}() OVER ({partition} ORDER BY {order})");
        let top = self.template("", &["= 1", "<= #", "< #", "= 2"]);
        self.pick(&[
            format!("SELECT {row}.id, {call} {source}"),
            format!("SELECT {row}.id, {call} {source}"),
            format!("SELECT {row}.id, {call} a, {rank} b {source}"),
            format!("SELECT * FROM (SELECT {row}.*, {rank} n {source}) WHERE n {top}"),
            format!("SELECT {row}.id {source} QUALIFY {rank} {top}"),
            format!("SELECT DISTINCT ON ({groups}) id, v {source} ORDER BY {groups}, {total}"),
        ])
    }
}
