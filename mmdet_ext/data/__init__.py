"""Reading and checking data sets, and mmdet's classes over them. The readers import no torch."""
