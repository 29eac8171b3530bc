import java.io.File;
import java.util.Arrays;
import org.eclipse.jgit.api.Git;
import org.eclipse.jgit.transport.CredentialsProvider;
import org.eclipse.jgit.transport.RefSpec;
import org.eclipse.jgit.transport.RemoteRefUpdate.Status;
import org.eclipse.jgit.transport.UsernamePasswordCredentialsProvider;
import org.eclipse.jgit.util.FS;

/** A driver for JGit. ../../drivers.js describes its commands. Over SSH, JGit finds all that it needs in ~/.ssh. */
public class Driver {
  public static void main(String[] args) throws Exception {
    // Otherwise JGit first spends seconds on measuring the file system's clock.
    FS.FileStoreAttributes.setBackground(true);
    String token = System.getenv("TOKEN");
    if (token != null) {
      CredentialsProvider.setDefault(new UsernamePasswordCredentialsProvider("git", token));
    }
    File here = new File("").getAbsoluteFile();
    switch (args[0]) {
      case "clone" -> clone(here, args[1], Integer.parseInt(args[2]));
      case "fetch" -> Git.open(here).fetch().setRemoveDeletedRefs(true).call();
      default -> push(Git.open(here), Arrays.copyOfRange(args, 1, args.length));
    }
  }

  static void clone(File folder, String url, int depth) throws Exception {
    var command = Git.cloneRepository().setURI(url).setDirectory(folder);
    if (depth > 0) {
      command.setDepth(depth);
    }
    command.call().close();
  }

  static void push(Git git, String[] specs) throws Exception {
    for (var result : git.push().setRefSpecs(Arrays.stream(specs).map(RefSpec::new).toList()).call()) {
      for (var update : result.getRemoteUpdates()) {
        if (update.getStatus() != Status.OK) {
          throw new Exception(update.getRemoteName() + ": " + update.getStatus() + ": " + update.getMessage());
        }
      }
    }
  }
}
