import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.StringJoiner;
import org.junit.jupiter.api.Test;

/** Writes what the driver reads for each TPC-H query. test_jdbc.py checks the answers. */
class TpchTest extends Connected {
  @Test
  void allQueriesRunInStages() throws Exception {
    Path folder = Path.of(System.getProperty("volley.folder"));
    try (Statement statement = connection.createStatement()) {
      for (String sql : Files.readAllLines(folder.resolve("setup.txt"))) {
        statement.execute(sql);
      }
      statement.execute("SET volley.small_query_bytes = 0");
      for (int number = 1; number <= 22; number++) {
        String name = "q%02d".formatted(number);
        String sql = Files.readString(folder.resolve(name + ".sql"));
        try (ResultSet result = statement.executeQuery(sql)) {
          Files.write(folder.resolve(name + ".tsv"), lines(result));
        }
      }
    }
  }

  private static List<String> lines(ResultSet result) throws SQLException {
    int columns = result.getMetaData().getColumnCount();
    StringJoiner header = new StringJoiner("\t");
    for (int i = 1; i <= columns; i++) {
      header.add(result.getMetaData().getColumnLabel(i));
    }
    List<String> lines = new ArrayList<>(List.of(header.toString()));
    while (result.next()) {
      StringJoiner line = new StringJoiner("\t");
      for (int i = 1; i <= columns; i++) {
        line.add(Objects.toString(result.getObject(i), "\\N"));
      }
      lines.add(line.toString());
    }
    return lines;
  }
}
