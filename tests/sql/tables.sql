-- The corpus's tables, in DuckDB's dialect. Each is written as Parquet files in the order of its
-- rows. An ENUM becomes a dictionary column. Floats are multiples of 1/4, so their sums are exact.

-- Small enough to check an answer by eye. Both have NULLs and repeated rows.
CREATE TABLE reds AS FROM (VALUES
    (1, 'a'), (2, 'b'), (NULL, 'c'), (2, 'b'), (3, NULL), (5, 'e'), (NULL, NULL), (2, 'x')
) t(n, tag);
CREATE TABLE blues AS FROM (VALUES
    (2, 'b'), (3, NULL), (4, 'd'), (NULL, 'c'), (3, 'c'), (4, 'd'), (6, 'a')
) t(n, tag);

CREATE TABLE ports AS SELECT port, name, country, depth::DOUBLE depth, opened::DATE opened FROM (VALUES
    (1, 'Arden', 'NO', 12.5, '1901-05-01'), (2, 'Brill', 'NO', 8, '1950-01-31'),
    (3, 'Calder', 'PT', 15.25, '1888-12-24'), (4, 'Dunmore', 'PT', NULL, '1972-02-29'),
    (5, 'Esk', 'PT', 8, NULL), (6, 'Firth', NULL, 20, '2001-09-09'),
    (7, 'Garth', 'CL', 6.75, '1950-01-31'), (8, 'Holm', 'CL', 11, '1999-12-31'),
    (9, 'Islay', NULL, 9.5, '1930-07-04'), (10, 'Jura', 'JP', 18, '2010-03-15')
) t(port, name, country, depth, opened);

-- Some have no home, and some a home that is no port.
CREATE TABLE ships AS SELECT
    i::INT ship,
    ['Auk', 'Brant', 'Coot', 'Diver', 'Eider', 'Fulmar'][i % 6 + 1] || (i // 6) AS name,
    nullif(i * 5 % 13, 4)::INT home,
    CASE WHEN i % 7 <> 3 THEN ['NO', 'PT', 'CL', 'PA'][i * i % 7 % 4 + 1] END flag,
    nullif(i * 37 % 11, 6) * 500 + 1000 tons,
    (1980 + i * 7 % 30)::SMALLINT built,
    CASE WHEN i % 8 <> 0 THEN i % 3 <> 0 END active
FROM range(1, 25) t(i);

-- Stored in the order of `trip` and of `day`. Ship 7 makes a third of the trips.
CREATE TABLE trips AS SELECT
    i trip,
    (CASE WHEN i % 3 = 0 THEN 7 ELSE nullif(i * 11 % 23, 0) END)::INT ship,
    (i * 7 % 8 + 1)::INT origin,
    nullif(i * i % 19 % 12, 0)::INT dest,
    DATE '2024-01-01' + (i // 3)::INT AS day,
    CASE WHEN i % 13 <> 0 THEN ['salt', 'timber', 'wool', 'refrigerated citrus', 'salt'][i * 3 % 5 + 1] END cargo,
    nullif(i * 29 % 50, 17)::INT crates,
    (nullif(i * 131 % 997, 131) * 0.25 - 20)::DECIMAL(10, 2) fare,
    (i * 17 % 96 * 0.25)::DOUBLE AS hours
FROM range(1, 401) t(i);

-- Stored in the order of `trip` too, but it starts and ends later, and its files part elsewhere.
CREATE TABLE legs AS SELECT
    i trip, j::INT leg, nullif((i * 13 + j * 41) % 200, 7)::INT miles
FROM range(21, 431) t(i), range(1, 4) u(j) WHERE j <= i % 4 ORDER BY i, j;

-- Two trees.
CREATE TABLE crew AS FROM (VALUES
    (1, NULL, 'Ada', 7, 900), (2, 1, 'Bo', 7, 600), (3, 1, 'Cy', 2, 650), (4, 2, 'Di', 7, 400),
    (5, 2, 'Ed', NULL, 400), (6, 3, 'Flo', 2, 700), (7, 4, 'Gus', 7, NULL), (8, 4, 'Hal', 5, 300),
    (9, 8, 'Ivy', 5, 350), (10, NULL, 'Jo', 24, 800), (11, 10, 'Kit', 24, 300), (12, 10, 'Lu', 99, 300)
) t(id, boss, name, ship, wage);

-- A directed graph of ports, with two cycles, a loop and a dead end.
CREATE TABLE lanes AS FROM (VALUES
    (1, 2, 40), (1, 3, 90), (2, 3, 30), (3, 4, 25), (4, 2, 60), (4, 5, 10), (3, 5, 70),
    (5, 6, 55), (7, 8, 15), (8, 7, 20), (9, 9, 5), (6, NULL, 80)
) t(src, dst, miles);

-- Its files have no rows.
CREATE TABLE wrecks (ship INT, port INT, cause TEXT, loss DECIMAL(10, 2), tags TEXT[]);

-- Each nested column has NULLs at every level, and each list is sometimes empty.
CREATE TABLE boxes AS SELECT
    i::INT box,
    i * 9 % 40 + 1 trip,
    [['dry'], ['cold', 'dry'], [], NULL, ['top', NULL, 'dry'], ['cold', 'dry'], ['top', 'top']][i % 7 + 1] tags,
    CASE WHEN i % 9 <> 4 THEN [nullif((i + j * 3) % 7, 5)::INT FOR j IN range(i % 4)] END weights,
    CASE WHEN i % 6 <> 5 THEN {w: (i % 3 + 1)::INT, h: nullif(i % 4, 0)::INT} END size,
    CASE WHEN i % 8 <> 7 THEN [{sku: ['nut', 'pin', 'rod'][(i + j) % 3 + 1], qty: nullif(i * j % 5, 3)::INT} FOR j IN range(1, i % 3 + 1)] END items,
    [MAP {'x': i::INT}, MAP {'x': 1, 'y': NULL}, MAP {}, NULL, MAP {'y': 2, 'z': i::INT}][i % 5 + 1] marks,
    [[[1, 2], [3]], [[], [i::INT]], NULL, [NULL, [4, NULL]]][i % 4 + 1] grid,
    {owner: {name: ['Ada', 'Bo', NULL][i % 3 + 1], ship: (i % 5 + 5)::INT}, stops: [(i % 4 + 1)::INT, 9]} route
FROM range(1, 19) t(i);

-- Each file has its own dictionaries, with other keys for the same value.
CREATE TABLE signals AS SELECT
    i::INT id,
    (i % 12 + 1)::INT ship,
    (CASE WHEN i % 11 <> 0 THEN ['red', 'green', 'amber', 'white'][(i * i + i // 30) % 7 % 4 + 1] END)::ENUM('red', 'green', 'amber', 'white') colour,
    (CASE WHEN i < 70 THEN ['NO', 'PT', 'JP', ''][i // 7 % 4 + 1] END)::ENUM('NO', 'PT', 'JP', '') zone,
    nullif(i * 7 % 10, 3)::INT strength
FROM range(1, 91) t(i);

CREATE TABLE gauges AS SELECT
    i::INT id,
    nullif(i * 50 % 256 - 128, 22)::TINYINT tiny,
    (18446744073709551615 - i % 4)::UBIGINT huge,
    nullif(i % 5 * 0.5 - 1, 0.5)::FLOAT AS ratio,
    (nullif(i % 6, 2) * 1000000000000000000000.125)::DECIMAL(30, 3) wide,
    TIMESTAMP '1969-12-31 18:00:00' + to_minutes(nullif(i % 9, 4) * 150) AS seen,
    TIME '06:00:00' + to_minutes(i % 4 * 95) AS clock,
    encode(nullif(repeat('z', i % 4), 'zz')) AS raw,
    ['Å', 'a', 'Z', '', NULL, 'éa', '海', 'a label of more than twelve bytes'][i % 8 + 1] AS word,
    CASE WHEN i % 5 <> 0 THEN i % 2 = 0 END lit
FROM range(1, 31) t(i);
