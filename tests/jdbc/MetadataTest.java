import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.JDBCType;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** What a tool such as DBeaver or Tableau asks before it runs a query. */
class MetadataTest extends Connected {
  private static final String SCHEMA = Jdbc.freshName();
  private DatabaseMetaData metadata;

  @BeforeAll
  static void createTables() throws Exception {
    Path file = Path.of(System.getProperty("volley.folder"), "orders.csv");
    Files.writeString(file, "id,name,total,day\n1,a,2.50,2020-02-29\n");
    try (Connection connection = Jdbc.connect()) {
      Jdbc.update(connection, "CREATE SCHEMA " + SCHEMA);
      Jdbc.update(
          connection,
          """
          CREATE EXTERNAL TABLE %s.orders
          (id BIGINT NOT NULL, name VARCHAR, total DECIMAL(15, 2), day DATE)
          STORED AS CSV LOCATION '%s'"""
              .formatted(SCHEMA, file));
      Jdbc.update(connection, "CREATE VIEW " + SCHEMA + ".order_ids AS SELECT 1 AS id");
      // One column that the driver cannot map would fail getColumns for every table.
      Jdbc.update(
          connection,
          """
          CREATE VIEW %s.converted AS SELECT
            arrow_cast(1, 'Float16') AS half, arrow_cast('a', 'Dictionary(Int8, Utf8)') AS coded,
            arrow_cast('a', 'BinaryView') AS bytes, arrow_cast(1, 'UInt32') AS wide, [1] AS list"""
              .formatted(SCHEMA));
    }
  }

  @BeforeEach
  void getMetadata() throws SQLException {
    metadata = connection.getMetaData();
  }

  @Test
  void everyMethodAnswers() throws Exception {
    List<String> failures = new ArrayList<>();
    for (Method method : DatabaseMetaData.class.getDeclaredMethods()) {
      try {
        if (method.invoke(metadata, arguments(method)) instanceof ResultSet result) {
          Jdbc.rows(result);
        }
      } catch (InvocationTargetException error) {
        if (!isDriverStub(error.getCause())) {
          failures.add(method.getName() + ": " + error.getCause());
        }
      }
    }
    assertEquals(List.of(), failures);
  }

  /** Ten methods, such as ownUpdatesAreVisible, throw without asking the server. */
  private static boolean isDriverStub(Throwable error) {
    return "todo: implement this method".equals(error.getMessage());
  }

  /** No filter where null means that, and a real table where the method wants one. */
  private static Object[] arguments(Method method) {
    boolean wantsTable = method.getName().matches("get.*Keys|getCrossReference");
    Class<?>[] types = method.getParameterTypes();
    Object[] arguments = new Object[types.length];
    for (int i = 0; i < types.length; i++) {
      if (types[i] == int.class) {
        arguments[i] =
            method.getName().contains("Isolation")
                ? Connection.TRANSACTION_NONE
                : ResultSet.TYPE_FORWARD_ONLY;
      } else if (types[i] == boolean.class) {
        arguments[i] = false;
      } else if (wantsTable) {
        arguments[i] = List.of("volley", SCHEMA, "orders").get(i % 3);
      }
    }
    return arguments;
  }

  @Test
  void theProductAndItsNames() throws SQLException {
    assertEquals("volley", metadata.getDatabaseProductName().toLowerCase(Locale.ROOT));
    assertTrue(metadata.getDatabaseProductVersion().matches("\\d+\\.\\d+\\.\\d+.*"));
    assertEquals("\"", metadata.getIdentifierQuoteString());
    assertEquals("\\", metadata.getSearchStringEscape());
    assertEquals("catalog", metadata.getCatalogTerm());
    assertEquals("schema", metadata.getSchemaTerm());
    assertNotNull(metadata.getExtraNameCharacters());
    assertTrue(metadata.isCatalogAtStart());
  }

  @Test
  void theDialect() throws SQLException {
    assertTrue(metadata.supportsANSI92EntryLevelSQL());
    assertTrue(metadata.supportsColumnAliasing());
    assertTrue(metadata.supportsGroupBy());
    assertTrue(metadata.supportsFullOuterJoins());
    assertTrue(metadata.supportsUnionAll());
    assertTrue(metadata.supportsSubqueriesInExists());
    assertTrue(metadata.supportsCorrelatedSubqueries());
    assertTrue(metadata.supportsResultSetType(ResultSet.TYPE_FORWARD_ONLY));
    assertFalse(metadata.supportsResultSetType(ResultSet.TYPE_SCROLL_INSENSITIVE));
    assertFalse(metadata.supportsStoredProcedures());
  }

  @Test
  void thereAreNoTransactions() throws SQLException {
    assertFalse(metadata.supportsTransactions());
    assertFalse(metadata.supportsSavepoints());
    assertFalse(metadata.supportsTransactionIsolationLevel(Connection.TRANSACTION_SERIALIZABLE));
    assertEquals(Connection.TRANSACTION_NONE, metadata.getDefaultTransactionIsolation());
  }

  @Test
  void keywordsAndFunctions() throws SQLException {
    assertLists(metadata.getSQLKeywords(), "ilike", "limit", "qualify");
    assertLists(metadata.getNumericFunctions(), "abs", "round");
    assertLists(metadata.getStringFunctions(), "concat", "upper");
    assertLists(metadata.getTimeDateFunctions(), "date_trunc", "now");
    assertFalse(metadata.getSystemFunctions().isEmpty());
  }

  private static void assertLists(String list, String... names) {
    List<String> listed = Arrays.asList(list.toLowerCase(Locale.ROOT).split(", "));
    assertTrue(listed.containsAll(List.of(names)), () -> List.of(names) + " not in " + listed);
  }

  @Test
  void catalogsAndSchemas() throws SQLException {
    assertEquals(List.of("volley"), Jdbc.rows(metadata.getCatalogs(), "TABLE_CAT"));
    List<String> schemas = Jdbc.rows(metadata.getSchemas(), "TABLE_SCHEM");
    assertTrue(schemas.containsAll(List.of("public", "system", SCHEMA)), schemas::toString);
    assertEquals(
        List.of("volley|public"),
        Jdbc.rows(metadata.getSchemas("volley", "pu_l%"), "TABLE_CATALOG", "TABLE_SCHEM"));
    assertEquals(List.of(), Jdbc.rows(metadata.getSchemas("other", null)));
  }

  @Test
  void tablesByPatternAndType() throws SQLException {
    List<String> types = Jdbc.rows(metadata.getTableTypes(), "TABLE_TYPE");
    assertTrue(types.containsAll(List.of("TABLE", "VIEW")), types::toString);
    assertEquals(List.of("converted|VIEW", "order_ids|VIEW", "orders|TABLE"), tables("%", null));
    assertEquals(List.of("orders|TABLE"), tables("order_", null));
    assertEquals(List.of("order_ids|VIEW"), tables("order\\_%", null));
    assertEquals(List.of("orders|TABLE"), tables(null, new String[] {"TABLE"}));
    assertEquals(List.of("order_ids|VIEW"), tables("o%", new String[] {"VIEW"}));
    assertEquals(List.of(), tables("missing", null));
  }

  private List<String> tables(String pattern, String[] types) throws SQLException {
    ResultSet tables = metadata.getTables("volley", SCHEMA, pattern, types);
    return Jdbc.rows(tables, "TABLE_NAME", "TABLE_TYPE").stream().sorted().toList();
  }

  @Test
  void columnsHaveSqlTypes() throws SQLException {
    assertEquals(
        List.of("1|id|BIGINT|NO", "2|name|VARCHAR|YES", "3|total|DECIMAL|YES", "4|day|DATE|YES"),
        columns("orders", "%", "ORDINAL_POSITION", "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE"));
    assertEquals(List.of("15|2"), columns("orders", "total", "COLUMN_SIZE", "DECIMAL_DIGITS"));
    assertEquals(List.of("19|0"), columns("orders", "id", "COLUMN_SIZE", "DECIMAL_DIGITS"));
  }

  @Test
  void columnsHaveTheTypesThatAQueryGivesThem() throws SQLException {
    assertEquals(
        List.of("FLOAT", "VARCHAR", "VARBINARY", "BIGINT", "ARRAY"),
        columns("converted", null, "DATA_TYPE").stream()
            .map(code -> JDBCType.valueOf(Integer.parseInt(code)).getName())
            .toList());
  }

  private List<String> columns(String table, String pattern, String... facts) throws SQLException {
    return Jdbc.rows(metadata.getColumns("volley", SCHEMA, table, pattern), facts);
  }

  @Test
  void tablesHaveNoKeys() throws SQLException {
    assertEquals(List.of(), Jdbc.rows(metadata.getPrimaryKeys("volley", SCHEMA, "orders")));
    assertEquals(List.of(), Jdbc.rows(metadata.getImportedKeys("volley", SCHEMA, "orders")));
    assertEquals(List.of(), Jdbc.rows(metadata.getExportedKeys(null, null, "orders")));
    assertEquals(
        List.of(), Jdbc.rows(metadata.getCrossReference(null, null, "orders", null, null, "b")));
  }
}
