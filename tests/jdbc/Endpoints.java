import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.lang.reflect.Field;
import java.net.URI;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.stream.LongStream;

/** Looks at where the driver fetches a result from. */
final class Endpoints {
  /** The values from 0 to 49,999, each once, in as many partitions as the exchange has. */
  static final String GROUPS =
      "SELECT DISTINCT n FROM '" + System.getProperty("volley.numbers") + "'";

  static final List<String> ALL = LongStream.range(0, 50000).mapToObj(Long::toString).toList();

  private Endpoints() {}

  static Connection connectInParallel(String... properties) throws Exception {
    List<String> all = new ArrayList<>(List.of(properties));
    all.add("volley.parallel_results=true");
    all.add("volley.small_query_bytes=0");
    all.add("volley.shuffle_partitions=4");
    return Jdbc.connect(all.toArray(String[]::new));
  }

  /** The locations of each endpoint. JDBC has no call for them, hence the reflection. */
  static List<List<URI>> of(ResultSet result) throws ReflectiveOperationException {
    Field info = result.getClass().getDeclaredField("flightInfo");
    info.setAccessible(true);
    List<List<URI>> endpoints = new ArrayList<>();
    for (Object endpoint : (List<?>) call(info.get(result), "getEndpoints")) {
      List<URI> locations = new ArrayList<>();
      for (Object location : (List<?>) call(endpoint, "getLocations")) {
        locations.add((URI) call(location, "getUri"));
      }
      endpoints.add(locations);
    }
    return endpoints;
  }

  static void assertAllRowsComeFromExecutors(Connection connection) throws Exception {
    try (Statement statement = connection.createStatement()) {
      ResultSet result = statement.executeQuery(GROUPS);
      List<List<URI>> endpoints = of(result);
      List<String> rows = Jdbc.rows(result);
      assertEquals(ALL.size(), rows.size());
      assertTrue(Set.copyOf(rows).containsAll(ALL));

      assertTrue(endpoints.size() > 1, endpoints::toString);
      List<String> executors =
          Jdbc.rows(connection, "SELECT url FROM system.executors").stream()
              .map(url -> URI.create(url).getAuthority())
              .toList();
      for (List<URI> locations : endpoints) {
        // The second is the scheduler, to fall back on. The driver would log that it did.
        assertEquals(2, locations.size(), locations::toString);
        assertTrue(executors.contains(locations.get(0).getAuthority()), locations::toString);
      }
    }
  }

  private static Object call(Object target, String method) throws ReflectiveOperationException {
    return target.getClass().getMethod(method).invoke(target);
  }
}
