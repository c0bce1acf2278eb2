//! Generates the eight tables.

use std::sync::Arc;

use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow,
    SupplierArrow,
};

use crate::dataset::{Rows, Source};

struct Generator {
    name: &'static str,
    /// About 7 MiB before compression, which is what `tpcgen-cli` writes by default.
    row_group_rows: usize,
    grows_with_scale: bool,
    /// Takes the scale, the part's number (from 1) and the number of parts.
    rows: fn(f64, i32, i32) -> Rows,
}

static GENERATORS: [Generator; 8] = [
    Generator {
        name: "lineitem",
        row_group_rows: 114_000,
        grows_with_scale: true,
        rows: |scale, part, of| {
            Box::new(LineItemArrow::new(LineItemGenerator::new(scale, part, of)))
        },
    },
    Generator {
        name: "orders",
        row_group_rows: 94_000,
        grows_with_scale: true,
        rows: |scale, part, of| Box::new(OrderArrow::new(OrderGenerator::new(scale, part, of))),
    },
    Generator {
        name: "partsupp",
        row_group_rows: 50_000,
        grows_with_scale: true,
        rows: |scale, part, of| {
            Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, part, of)))
        },
    },
    Generator {
        name: "customer",
        row_group_rows: 42_000,
        grows_with_scale: true,
        rows: |scale, part, of| {
            Box::new(CustomerArrow::new(CustomerGenerator::new(scale, part, of)))
        },
    },
    Generator {
        name: "part",
        row_group_rows: 105_000,
        grows_with_scale: true,
        rows: |scale, part, of| Box::new(PartArrow::new(PartGenerator::new(scale, part, of))),
    },
    Generator {
        name: "supplier",
        row_group_rows: 45_000,
        grows_with_scale: true,
        rows: |scale, part, of| {
            Box::new(SupplierArrow::new(SupplierGenerator::new(scale, part, of)))
        },
    },
    Generator {
        name: "nation",
        row_group_rows: 25,
        grows_with_scale: false,
        rows: |scale, part, of| Box::new(NationArrow::new(NationGenerator::new(scale, part, of))),
    },
    Generator {
        name: "region",
        row_group_rows: 5,
        grows_with_scale: false,
        rows: |scale, part, of| Box::new(RegionArrow::new(RegionGenerator::new(scale, part, of))),
    },
];

impl Generator {
    /// Two files per unit of scale up to eight; past scale 10 the files stop growing instead.
    fn file_count(&self, scale: f64) -> i32 {
        if !self.grows_with_scale {
            return 1;
        }
        (2.0 * scale).min(8.0).max(0.8 * scale).ceil() as i32
    }
}

pub fn sources(scale: f64) -> Vec<Source> {
    let source = |generator: &'static Generator| {
        let file_count = generator.file_count(scale);
        Source {
            name: generator.name,
            file_count,
            row_group_rows: generator.row_group_rows,
            rows: Arc::new(move |part| Ok((generator.rows)(scale, part, file_count))),
        }
    };
    GENERATORS.iter().map(source).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_tables_have_more_files_at_larger_scales() {
        let [lineitem, .., region] = &GENERATORS;
        let counts = [0.01, 1.0, 10.0, 100.0].map(|scale| lineitem.file_count(scale));
        assert_eq!(counts, [1, 2, 8, 80]);
        assert_eq!(region.file_count(100.0), 1);
    }
}
