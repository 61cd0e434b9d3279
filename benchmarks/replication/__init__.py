"""The experiments of Karlsson and Krijthe (2025) and of Hussain et al. (2022, 2023), rerun."""
