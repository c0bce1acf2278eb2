import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import java.math.BigDecimal;
import java.sql.Date;
import java.sql.JDBCType;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.util.Calendar;
import java.util.TimeZone;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Every type reaches Java with its value, including those that the driver cannot read itself. */
class ResultTypeTest extends Connected {
  private Statement statement;

  @AfterEach
  void closeStatement() throws SQLException {
    statement.close();
  }

  static Stream<Arguments> scalars() {
    return Stream.of(
        arguments("Boolean", "true", JDBCType.BOOLEAN, true),
        arguments("Int8", "-128", JDBCType.TINYINT, Byte.MIN_VALUE),
        arguments("Int16", "-32768", JDBCType.SMALLINT, Short.MIN_VALUE),
        arguments("Int32", "-2147483648", JDBCType.INTEGER, Integer.MIN_VALUE),
        arguments("Int64", "9223372036854775807", JDBCType.BIGINT, Long.MAX_VALUE),
        // Java has no unsigned types, so each is sent as the next wider one.
        arguments("UInt8", "255", JDBCType.SMALLINT, (short) 255),
        arguments("UInt16", "65535", JDBCType.INTEGER, 65535),
        arguments("UInt32", "4294967295", JDBCType.BIGINT, 4294967295L),
        decimal("UInt64", "18446744073709551615"),
        // JDBC's FLOAT is a Java double.
        arguments("Float16", "1.5", JDBCType.FLOAT, 1.5),
        arguments("Float32", "-0.25", JDBCType.FLOAT, -0.25),
        arguments("Float64", "'0.1'", JDBCType.DOUBLE, 0.1),
        arguments("Float64", "'NaN'", JDBCType.DOUBLE, Double.NaN),
        decimal("Decimal32(9, 2)", "-1234567.89"),
        decimal("Decimal64(18, 3)", "123456789012345.678"),
        decimal("Decimal128(38, 1)", "9".repeat(37) + ".9"),
        decimal("Decimal256(60, 2)", "9".repeat(58) + ".25"),
        arguments("Utf8", "'żółw 🐢'", JDBCType.VARCHAR, "żółw 🐢"),
        arguments("Utf8View", "'too long to inline'", JDBCType.VARCHAR, "too long to inline"),
        arguments("Dictionary(Int32, Utf8)", "'red'", JDBCType.VARCHAR, "red"),
        arguments("Dictionary(Int8, Int64)", "77", JDBCType.BIGINT, 77L),
        arguments("Date32", "'1969-12-31'", JDBCType.DATE, Date.valueOf("1969-12-31")),
        arguments("Date64", "'2020-02-29'", JDBCType.DATE, Date.valueOf("2020-02-29")),
        arguments("Duration(ms)", "1500", JDBCType.JAVA_OBJECT, Duration.ofMillis(1500)));
  }

  private static Arguments decimal(String type, String value) {
    return arguments(type, "'" + value + "'", JDBCType.DECIMAL, new BigDecimal(value));
  }

  @ParameterizedTest(name = "{0}")
  @MethodSource("scalars")
  void aScalarAndItsNull(String type, String sql, JDBCType jdbcType, Object value)
      throws SQLException {
    ResultSet result = select(cast(sql, type) + " a, " + cast("NULL", type) + " b");
    assertEquals(jdbcType, JDBCType.valueOf(result.getMetaData().getColumnType(1)));
    assertEquals(value, result.getObject(1));
    assertFalse(result.wasNull());
    assertNull(result.getObject(2));
    assertTrue(result.wasNull());
  }

  @Test
  void aNullWithNoType() throws SQLException {
    assertNull(select("NULL").getString(1));
  }

  @Test
  void largeText() throws SQLException {
    assertEquals("large", select(cast("'large'", "LargeUtf8")).getString(1));
  }

  @ParameterizedTest
  @ValueSource(strings = {"Binary", "LargeBinary", "BinaryView", "FixedSizeBinary(3)"})
  void bytes(String type) throws SQLException {
    assertArrayEquals(new byte[] {0, -1, 16}, select(cast("X'00ff10'", type)).getBytes(1));
  }

  @ParameterizedTest
  @ValueSource(strings = {"Time32(s)", "Time32(ms)", "Time64(µs)", "Time64(ns)"})
  void aTimeOfDay(String type) throws SQLException {
    // The driver counts from midnight in UTC, whatever the JVM's zone.
    long millis = select(cast("'13:14:15'", type)).getTime(1).getTime();
    assertEquals(Duration.parse("PT13H14M15S").toMillis(), millis);
  }

  @ParameterizedTest
  @CsvSource({"s, 03", "ms, 03.456", "µs, 03.456789", "ns, 03.456789012"})
  void aTimestamp(String unit, String seconds) throws SQLException {
    ResultSet result = select(cast("'2020-07-01 01:02:03.456789012'", "Timestamp(" + unit + ")"));
    LocalDateTime expected = LocalDateTime.parse("2020-07-01T01:02:" + seconds);
    assertEquals("TIMESTAMP", result.getMetaData().getColumnTypeName(1));
    assertEquals(expected, result.getObject(1, LocalDateTime.class));
    // Without a calendar the driver shifts the time by the JVM's offset.
    Calendar utc = Calendar.getInstance(TimeZone.getTimeZone("UTC"));
    assertEquals(Timestamp.valueOf(expected), result.getTimestamp(1, utc));
  }

  @ParameterizedTest
  @CsvSource({"UTC, Z", "Europe/Paris, +02:00", "+05:30, +05:30"})
  void aTimestampWithAZone(String zone, String offset) throws SQLException {
    String instant = "2020-07-01T01:02:03.456789Z";
    ResultSet result = select(cast("'" + instant + "'", "Timestamp(ns, \"" + zone + "\")"));
    assertEquals("TIMESTAMP_WITH_TIMEZONE", result.getMetaData().getColumnTypeName(1));
    assertEquals(Instant.parse(instant), result.getObject(1, Instant.class));
    // The driver takes a zone that is an offset for UTC.
    assertEquals(
        zone.equals(offset) ? "Z" : offset,
        result.getObject(1, OffsetDateTime.class).getOffset().getId());
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '`',
      textBlock =
          """
          INTERVAL '1 month 2 days 3 seconds'                  | P1M2D PT3S
          arrow_cast('14 months', 'Interval(YearMonth)')       | P14M
          arrow_cast('2 days 3 seconds', 'Interval(DayTime)')  | PT48H3S
          named_struct('s', arrow_cast('x', 'Utf8View'))       | {"s":"x"}
          named_struct('u', arrow_cast(255, 'UInt8'))          | {"u":255}
          named_struct('n', 1, 'l', [named_struct('n', 2)])    | {"n":1,"l":[{"n":2}]}
          map([arrow_cast('k', 'Utf8View')], [7])              | {"k":7}
          """)
  void intervalsStructsAndMaps(String sql, String text) throws SQLException {
    assertEquals(text, select(sql).getObject(1).toString());
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "List(Int64)",
        "LargeList(Int64)",
        "FixedSizeList(3 x Int64)",
        "ListView(Int64)",
        "LargeListView(Int64)"
      })
  void aList(String type) throws SQLException {
    Object items = select(cast("[1, NULL, 3]", type)).getArray(1).getArray();
    assertArrayEquals(new Long[] {1L, null, 3L}, (Object[]) items);
  }

  @Test
  void theItemsOfAListAreConvertedToo() throws SQLException {
    ResultSet result = select(cast("['a', 'b']", "List(Utf8View)"));
    assertEquals("[\"a\",\"b\"]", result.getString(1));
    assertEquals("VARCHAR", result.getArray(1).getBaseTypeName());
  }

  @ParameterizedTest
  @CsvSource({"'Decimal32(9, 2)', 9, 2", "'Decimal128(30, 4)', 30, 4", "UInt64, 20, 0"})
  void aDecimalHasItsPrecisionAndScale(String type, int precision, int scale) throws SQLException {
    ResultSetMetaData columns = select(cast("1", type) + " AS amount").getMetaData();
    assertEquals("amount", columns.getColumnLabel(1));
    assertEquals(precision, columns.getPrecision(1));
    assertEquals(scale, columns.getScale(1));
  }

  private static String cast(String sql, String type) {
    return "arrow_cast(" + sql + ", '" + type + "')";
  }

  private ResultSet select(String items) throws SQLException {
    statement = connection.createStatement();
    ResultSet result = statement.executeQuery("SELECT " + items);
    assertTrue(result.next());
    return result;
  }
}
