import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.math.BigDecimal;
import java.sql.Date;
import java.sql.ParameterMetaData;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Time;
import java.sql.Timestamp;
import java.sql.Types;
import java.time.Instant;
import java.util.Calendar;
import java.util.List;
import java.util.TimeZone;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The driver never converts a value, so binding works only if the server infers its type. */
class ParameterTest extends Connected {
  /** Two values of a type, the lower first, as SQL writes them and as Java binds them. */
  record Pair(String type, String lowSql, String highSql, Object low, Object high) {
    String table() {
      return "(VALUES (1, CAST(%2$s AS %1$s)), (2, CAST(%3$s AS %1$s)), (3, NULL)) t(id, v)"
          .formatted(type, lowSql, highSql);
    }

    @Override
    public String toString() {
      return type;
    }
  }

  static Stream<Pair> pairs() {
    return Stream.of(
        new Pair("BOOLEAN", "false", "true", false, true),
        new Pair("TINYINT", "-128", "127", Byte.MIN_VALUE, Byte.MAX_VALUE),
        new Pair("SMALLINT", "-32768", "32767", Short.MIN_VALUE, Short.MAX_VALUE),
        new Pair("INT", "-2147483648", "2147483647", Integer.MIN_VALUE, Integer.MAX_VALUE),
        new Pair("BIGINT", "-1", "9223372036854775807", -1L, Long.MAX_VALUE),
        new Pair("REAL", "'0.1'", "'3e38'", 0.1f, 3e38f),
        new Pair("DOUBLE", "'0.1'", "'1e308'", 0.1, 1e308),
        new Pair(
            "DECIMAL(22, 2)",
            "'-0.05'",
            "'12345678901234567890.12'",
            new BigDecimal("-0.05"),
            new BigDecimal("12345678901234567890.12")),
        new Pair("VARCHAR", "'it''s; -- ?'", "'żółw 🐢'", "it's; -- ?", "żółw 🐢"),
        new Pair("BYTEA", "X'0001'", "X'ff00'", new byte[] {0, 1}, new byte[] {-1, 0}),
        new Pair(
            "DATE",
            "'1969-12-31'",
            "'2020-02-29'",
            Date.valueOf("1969-12-31"),
            Date.valueOf("2020-02-29")),
        // The driver writes both of these in milliseconds; these types count nanoseconds.
        new Pair(
            "TIME", "'01:02:03'", "'13:14:15'", Time.valueOf("01:02:03"), Time.valueOf("13:14:15")),
        new Pair(
            "TIMESTAMP",
            "'1969-12-31 23:59:59.999'",
            "'2020-07-01 01:02:03.456'",
            Timestamp.valueOf("1969-12-31 23:59:59.999"),
            Timestamp.valueOf("2020-07-01 01:02:03.456")));
  }

  @ParameterizedTest
  @MethodSource("pairs")
  void comparedWithAColumn(Pair pair) throws SQLException {
    String select = "SELECT id FROM " + pair.table() + " WHERE ";
    try (PreparedStatement equal = connection.prepareStatement(select + "v = ?")) {
      assertEquals(List.of("1"), run(equal, pair.low()));
      assertEquals(List.of("2"), run(equal, pair.high()));
      equal.setNull(1, Types.NULL);
      assertEquals(List.of(), run(equal));
    }
    assertEquals(List.of("2"), run(select + "? < v", pair.low()));
  }

  @ParameterizedTest
  @MethodSource("pairs")
  void inAListAndARange(Pair pair) throws SQLException {
    String select = "SELECT id FROM " + pair.table() + " WHERE v %s ORDER BY id";
    assertEquals(List.of("1", "2"), run(select.formatted("IN (?, ?)"), pair.high(), pair.low()));
    assertEquals(List.of("1"), run(select.formatted("BETWEEN ? AND ?"), pair.low(), pair.low()));
  }

  @ParameterizedTest
  @MethodSource("pairs")
  void inACast(Pair pair) throws SQLException {
    String sql = "SELECT CAST(? AS %1$s) = CAST(%2$s AS %1$s)";
    try (var equal = connection.prepareStatement(sql.formatted(pair.type(), pair.highSql()))) {
      assertEquals(List.of("true"), run(equal, pair.high()));
      assertEquals(List.of("false"), run(equal, pair.low()));
      equal.setNull(1, Types.NULL);
      assertEquals(List.of("null"), run(equal));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"s", "ms", "µs", "ns"})
  void aTimestampIsAWallClockTimeInEveryUnit(String unit) throws SQLException {
    String sql = moment("2020-07-01T01:02:03", "Timestamp(" + unit + ")");
    assertEquals(List.of("1"), run(sql, Timestamp.valueOf("2020-07-01 01:02:03")));
    assertEquals(List.of("0"), run(sql, Timestamp.valueOf("2020-07-01 01:02:03.001")));
  }

  /** The driver sends the wall-clock time in the calendar's zone, which must be UTC here. */
  @ParameterizedTest
  @ValueSource(strings = {"UTC", "+05:30", "Europe/Paris"})
  void aTimestampWithAZoneIsAnInstant(String zone) throws SQLException {
    String instant = "2020-07-01T01:02:03.456Z";
    Timestamp value = Timestamp.from(Instant.parse(instant));
    String sql = moment(instant, "Timestamp(ns, \"" + zone + "\")");
    try (PreparedStatement equal = connection.prepareStatement(sql)) {
      equal.setTimestamp(1, value, Calendar.getInstance(TimeZone.getTimeZone("UTC")));
      assertEquals(List.of("1"), run(equal));
      equal.setTimestamp(1, value);
      assertEquals(List.of("0"), run(equal));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"Utf8", "LargeUtf8", "Utf8View", "Dictionary(Int32, Utf8)"})
  void aStringMatchesEveryKindOfTextColumn(String type) throws SQLException {
    String select =
        "SELECT v FROM (SELECT arrow_cast('a' || value, '" + type + "') v FROM range(8, 12)) ";
    assertEquals(List.of("a9"), run(select + "WHERE v = ?", "a9"));
    assertEquals(List.of("a10", "a11"), run(select + "WHERE v LIKE ? ORDER BY v", "a1_"));
  }

  @Test
  void limitAndOffsetPageThroughAResult() throws SQLException {
    String sql = "SELECT value FROM range(100) WHERE value >= ? ORDER BY value LIMIT ? OFFSET ?";
    try (PreparedStatement page = connection.prepareStatement(sql)) {
      assertEquals(List.of("10", "11"), run(page, 10, 2, 0));
      assertEquals(List.of("12", "13", "14"), run(page, 10L, 3L, 2L));
    }
  }

  @Test
  void aValueStaysBoundUntilItIsReplaced() throws SQLException {
    String sql = "SELECT value FROM range(9) WHERE value BETWEEN ? AND ? ORDER BY value";
    try (PreparedStatement between = connection.prepareStatement(sql)) {
      assertEquals(List.of("3", "4"), run(between, 3, 4));
      assertEquals(List.of("3", "4"), run(between));
      assertEquals(List.of("2", "3", "4"), run(between, 2));
    }
  }

  @Test
  void aParameterWithNoContextIsText() throws SQLException {
    assertEquals(List.of("plain"), run("SELECT ?", "plain"));
  }

  @Test
  void parametersAreDescribedInOrder() throws SQLException {
    // With more than nine, the order of their names is not the order of their positions.
    String sql =
        "SELECT value FROM range(9)"
            + " WHERE value IN (?, ?, ?, ?, ?, ?, ?, ?, ?) AND 'a' || value = ?";
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      ParameterMetaData parameters = statement.getParameterMetaData();
      assertEquals(10, parameters.getParameterCount());
      assertEquals(Types.BIGINT, parameters.getParameterType(2));
      assertTrue(parameters.isSigned(2));
      assertEquals(Types.VARCHAR, parameters.getParameterType(10));
      assertEquals(List.of("4"), run(statement, 0, 1, 2, 3, 4, 5, 6, 7, 8, "a4"));
    }
  }

  private static String moment(String value, String type) {
    return "SELECT count(*) FROM (SELECT arrow_cast('%s', '%s') v) WHERE v = ?"
        .formatted(value, type);
  }

  private List<String> run(String sql, Object... values) throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      return run(statement, values);
    }
  }

  private static List<String> run(PreparedStatement statement, Object... values)
      throws SQLException {
    for (int i = 0; i < values.length; i++) {
      statement.setObject(i + 1, values[i]);
    }
    return Jdbc.rows(statement.executeQuery());
  }
}
