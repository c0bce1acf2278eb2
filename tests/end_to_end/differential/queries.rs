//! Random queries whose answers do not depend on the order in which rows arrive.

use super::parts::{Generator, Reader};

impl Generator {
    pub fn joins(&mut self) -> String {
        let joins = self.pick(&[1, 1, 2, 2, 3]);
        let (source, [one, other]) = self.source(joins);
        format!(
            "SELECT {one}.g, count(*), sum({other}.id), sum({one}.v), count({other}.s) {source}
             GROUP BY 1"
        )
    }

    pub fn existence_and_unequal_joins(&mut self) -> String {
        let [(left, one), (right, other)] = [(); 2].map(|()| self.relation());
        let unequal = [
            "<.j > @.id",
            "<.k BETWEEN @.j AND @.j + #",
            "<.k = @.id OR <.j = @.id",
        ];
        let unequal = self.template(&other, &unequal).replace('<', &one);
        // This keeps the pairs few enough for nested loops.
        let right = format!("(SELECT * FROM {right} ORDER BY id LIMIT 25 OFFSET 1) {other}");
        let equal = self.condition(&one, &other);
        let on = self.pick(&[&equal, &unequal]);
        let kind = self.pick(&["SEMI", "ANTI"]);
        let outer = self.pick(&["INNER", "LEFT", "RIGHT", "FULL"]);
        let pairs = format!("SELECT {one}.g, count(*), sum({one}.id), sum({other}.id) FROM {left}");
        self.pick(&[
            format!("SELECT {one}.id FROM {left} LEFT {kind} JOIN {right} ON {on}"),
            format!("SELECT {one}.id FROM {right} RIGHT {kind} JOIN {left} ON {on}"),
            format!("SELECT {other}.id FROM {left} RIGHT {kind} JOIN {right} ON {on}"),
            format!("{pairs} {outer} JOIN {right} ON {unequal} GROUP BY 1"),
            format!("{pairs} {outer} JOIN {right} ON {unequal} GROUP BY 1"),
            format!("{pairs} CROSS JOIN {right} GROUP BY 1"),
        ])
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
        let (relation, inner) = self.relation();
        let value = self.pick(&[
            format!("{other}.s"),
            format!("{other}.s"),
            format!("(SELECT max({inner}.d) FROM {relation})"),
            format!("(SELECT count(*) FROM {relation} WHERE {inner}.k = {other}.j)"),
            format!("{other}.j IN (SELECT {inner}.k FROM {relation})"),
        ]);
        format!("SELECT {one}.id a, {value} b {source}")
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
            "GROUPING SETS ((@.k, @.s), (@.d))",
            "@.g, ROLLUP (@.s), CUBE (@.j % #)",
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

    pub fn set_operations(&mut self) -> String {
        let keys = self.pick(&[
            "@.k a, @.g b",
            "@.j a, 1 b",
            "@.s a, @.g b",
            "@.d a, @.j % 2 b",
        ]);
        let mut rows = self.branch(keys);
        for _ in 0..self.pick(&[1, 1, 2, 3]) {
            let mut sides = [rows, self.branch(keys)];
            sides.rotate_left(self.pick(&[0, 1]));
            let operation = self.pick(&["UNION", "INTERSECT", "EXCEPT"]);
            let all = self.pick(&["", "ALL"]);
            // Stock DataFusion does not count copies, so for it each copy gets a number.
            rows = if self.reader == Reader::Stock && all == "ALL" && operation != "UNION" {
                let [left, right] = sides.map(|side| {
                    format!("SELECT *, row_number() OVER (PARTITION BY a, b) n FROM ({side})")
                });
                format!("SELECT a, b FROM ({left} {operation} {right})")
            } else {
                let [left, right] = sides;
                format!("SELECT a, b FROM (({left})\n{operation} {all} ({right}))")
            };
        }
        self.pick(&[
            format!("SELECT b, count(*), count(a), max(a) FROM ({rows}) GROUP BY b"),
            rows,
        ])
    }

    fn branch(&mut self, keys: &str) -> String {
        let joins = self.pick(&[0, 0, 0, 1]);
        let (source, [row, _]) = self.source(joins);
        format!("SELECT {} {source}", keys.replace('@', &row))
    }

    pub fn recursions(&mut self) -> String {
        let (start, [first, _]) = self.source(0);
        let (relation, edge) = self.relation();
        let filter = self.filter(&edge);
        let rounds = [
            "SELECT @.k, n + 1 FROM walk JOIN ? ON @.id = node WHERE !",
            "SELECT @.j, n + 1 FROM ? RIGHT JOIN walk ON @.id = node AND ! WHERE true",
            "SELECT DISTINCT @.j, n + 1 FROM walk JOIN ? ON @.k = node WHERE !",
            "SELECT node + #, n + 1 FROM walk WHERE node IN (SELECT @.k FROM ? WHERE !)",
            "SELECT node + 1, n + 1 FROM walk WHERE node < (SELECT max(@.j) FROM ? WHERE !)",
        ];
        let round = self
            .template(&edge, &rounds)
            .replace('!', &filter)
            .replace('?', &relation);
        let (used, row) = self.relation();
        let result = self.pick(&[
            "SELECT n, count(*), sum(node) FROM walk GROUP BY n".to_owned(),
            format!(
                "SELECT n, count({row}.s) FROM walk LEFT JOIN {used} ON {row}.k = node GROUP BY n"
            ),
        ]);
        format!(
            "WITH RECURSIVE walk AS (SELECT {first}.j node, 0 n {start}
             UNION {} {round} AND n < 4) {result}",
            self.pick(&["", "ALL"])
        )
    }

    pub fn nested_values(&mut self) -> String {
        let (relation, row) = self.relation();
        let kind = self.pick(&["", "LEFT", "RIGHT", "FULL"]);
        let (on, filter) = (self.condition("packed", &row), self.filter("packed"));
        let source = self.pick(&[
            format!("FROM packed WHERE {filter}"),
            format!("FROM packed {kind} JOIN {relation} ON {on}"),
        ]);
        let value = self.pick(&["l", "r", "p", "r['a']", "p[1]", "[packed.g, r['a']]"]);
        let list = self.pick(&["l", "p", "[r, NULL]", "range(packed.id % 3)"]);
        let values = format!("SELECT packed.id, {value} x {source}");
        let items = format!("SELECT packed.id, unnest({list}) x {source}");
        let rows = self.pick(&[values, items]);
        self.pick(&[
            format!("SELECT x, count(*), sum(id) FROM ({rows}) GROUP BY x"),
            format!("SELECT id, count(*) OVER (PARTITION BY x) FROM ({rows})"),
            format!("SELECT * FROM ({rows}) ORDER BY x DESC, id LIMIT 9 OFFSET 2"),
            format!(
                "WITH t AS ({rows}) SELECT a.x, sum(b.id) FROM t a
                 JOIN t b ON a.x = b.x AND a.id % 7 = b.id % 5 GROUP BY a.x"
            ),
            format!("SELECT packed.id, unnest(l) a, unnest({list}) b, r {source}"),
            rows,
        ])
    }

    pub fn limits(&mut self) -> String {
        let joins = self.pick(&[0, 0, 1]);
        let (source, [one, other]) = self.source(joins);
        let cuts = [
            "LIMIT #",
            "LIMIT # OFFSET 2",
            "LIMIT 70 OFFSET # * 3",
            "OFFSET #",
            "",
        ];
        let [cut, outer_cut] = [(); 2].map(|()| self.template("", &cuts));
        let key = self.template(&one, &["@.k", "@.s", "@.v", "@.d", "@.j % #"]);
        let rows = self.pick(&[
            format!("SELECT {key} a, {other}.id b {source}"),
            format!("SELECT DISTINCT {key} a, {other}.g b {source}"),
            format!("SELECT {key} a, max({other}.v) b {source} GROUP BY 1"),
        ]);
        let order = self.pick(&["a, b", "a DESC, b", "b DESC NULLS LAST, a NULLS FIRST"]);
        let sorted = format!("{rows} ORDER BY {order} {cut}");
        self.is_ordered = true;
        self.pick(&[
            format!("SELECT count(*) FROM ({rows} {cut})"),
            format!("SELECT * FROM ({sorted}) ORDER BY {order} {outer_cut}"),
            format!("SELECT * FROM ({sorted}) WHERE b > 1 ORDER BY b, a {outer_cut}"),
            sorted,
        ])
    }
}
