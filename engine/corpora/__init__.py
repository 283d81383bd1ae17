"""Jobs on whole corpora, in several processes or on Ray: filtering them, and counting them."""
